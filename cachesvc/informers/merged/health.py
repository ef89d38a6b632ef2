"""Which of a view's members keep it from a whole answer, and how old that answer would be. No I/O."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from msgspec import Struct

from cachesvc.informers.entries.members import Members
from cachesvc.informers.entries.tenants import FIRST_MEMBERS_TIMEOUT
from cachesvc.informers.feed import MemberFeed
from cachesvc.informers.informer import Health, Informer, State
from cachesvc.informers.merged.view import View, ViewHealth
from cachesvc.informers.reads.readable import Holdup
from cachesvc.informers.reflector.resolver import Confirmation
from cachesvc.kube import Reason, Scope, Selector
from cachesvc.kube.fields import NAMESPACE

# In place of a member's name: the Namespaces, which say who the members are.
MEMBERSHIP = ""
# For trouble that may be over in a moment, counted from the last time that another member passed.
PATIENCE = 5.0
# Some clients refuse headers of more than 16 KiB in all. The admin API names the rest.
_MOST_NAMED = 25
_NO_ROOM = "does not fit in maxMemory; raise that or narrow the entry, and send SIGHUP"
# Assessing a view takes a look at every member, which would double the cost of a small list.
_HEALTH_LIFETIME = 0.1


class Part(Struct):
    """One member of a view, or the Namespaces."""

    namespace: str
    feed: MemberFeed
    informer: Informer
    health: Health


def holdup_in(
    namespace: str, reason: Reason, problem: str, patience: float = 0, error: str | None = None
) -> Holdup:
    subject = f"the namespace {namespace}" if namespace else "the set of members"
    return Holdup(reason, patience, namespace, f"{subject} {problem}{f': {error}' if error else ''}")


def parts_of(view: View, selector: Selector) -> Iterator[Part]:
    """Those on which a read depends."""

    def part(namespace: str, feed: MemberFeed, followed: Informer | None, stand_in: Informer | None) -> Part:
        if informer := followed or feed.quiet_informer:
            return Part(namespace, feed, informer, informer.health)
        assert stand_in
        health = view.registry.health_of(feed.scope)
        return Part(
            namespace, feed, stand_in, Health(State.SYNCING) if health.state is State.SYNCED else health
        )

    namespaces, is_narrow = view.tenants.namespaces, _names_namespaces(selector)
    if any(each.entry.selector is not None for each in view.entries) and namespaces.informer:
        yield part(MEMBERSHIP, namespaces.feed, namespaces.feed.informer, namespaces.informer)
    for namespace, feed in view.members.items():
        if not is_narrow or _may_return(selector, namespace):
            yield part(namespace, feed, view.informers.get(namespace), view.stand_ins.get(namespace))


def health_of(
    view: View, selector: Selector, now: float, confirmations: Mapping[str, Confirmation] | None = None
) -> ViewHealth:
    """With `confirmations`, even if there are none, its age is exact."""
    if confirmations is not None or _names_namespaces(selector):
        return _assess(view, selector, now, confirmations or {})
    if not view.health or view.health.holdups or now - view.health.assessed_at > _HEALTH_LIFETIME:
        view.health = _assess(view, selector, now, {})
    return view.health


def _assess(
    view: View, selector: Selector, now: float, confirmations: Mapping[str, Confirmation]
) -> ViewHealth:
    holdups = [each for members in view.entries for each in _outside(view, members, selector)]
    max_staleness = view.registry.config.max_staleness
    oldest, stale, synced, cut_off_for = 0.0, defaultdict(list), 0, math.inf
    for part in parts_of(view, selector):
        namespace, health, confirmed = part.namespace, part.health, confirmations.get(part.namespace)
        oldest = max(oldest, min(part.informer.age(now), now - confirmed.at if confirmed else math.inf))
        if health.state is State.SYNCED:
            synced += namespace != MEMBERSHIP
            continue
        stale[health.state].append(namespace)
        silence = now - part.informer.heard_at
        if health.may_serve and namespace != MEMBERSHIP:
            cut_off_for = min(cut_off_for, silence)
        if holdup := _troubled(view, part, silence > max_staleness):
            holdups.append(holdup)
    if not view.members and not holdups:
        holdups += _none_permitted(view, selector)
    is_cut_off = not synced and cut_off_for < math.inf
    warnings = [*(view.sample.warnings if view.sample else ())]
    warnings += (it for each in stale.items() for it in _warnings(*each))
    is_too_stale = is_cut_off and cut_off_for > max_staleness
    return ViewHealth(now, holdups, now - oldest, tuple(warnings), is_cut_off, is_too_stale)


def _may_return(selector: Selector, namespace: str) -> bool:
    terms = (term for term in selector.fields if term.path == NAMESPACE)
    in_shard = not selector.shard or selector.shard.may_hold(f"{namespace}/")
    return in_shard and all(term.accepts(namespace) for term in terms)


def _names_namespaces(selector: Selector) -> bool:
    return bool(selector.shard) or any(term.path == NAMESPACE for term in selector.fields)


def _outside(view: View, members: Members, selector: Selector) -> Iterator[Holdup]:
    """For the namespaces that an entry selects, and that the view does not show."""
    if members.is_retired:
        return
    tenants = view.tenants
    if members.entry.selector is not None and not tenants.namespaces.are_known:
        informer = tenants.namespaces.informer
        health = informer.health if informer else Health(State.SYNCING)
        if health.lasting_refusal:
            problem = "needs list and watch on Namespaces"
            yield holdup_in(MEMBERSHIP, Reason.FORBIDDEN, problem, error=health.error)
        else:
            yield _loading(MEMBERSHIP, health, "Namespaces")
    if members.error:
        yield holdup_in(MEMBERSHIP, Reason.OVERSIZED, f"is too large: {members.error}")
    for namespace in sorted(members.waiting):
        if namespace in view.members or not _may_return(selector, namespace):
            continue
        scope, health = tenants.holdup_of(members, namespace)
        if health.state is State.MISSING:
            yield _missing(view, namespace, scope, health)
        elif health.state is State.OVERSIZED:
            yield holdup_in(namespace, Reason.OVERSIZED, _NO_ROOM)
        elif not tenants.is_forbidden(members, namespace):
            yield _loading(namespace, health, str(scope.resource))
        elif namespace in members.entry.named:
            problem = f"is refused; permit it, or remove it from the entry: {health.error}"
            yield holdup_in(namespace, Reason.FORBIDDEN, problem)


def _none_permitted(view: View, selector: Selector) -> Iterator[Holdup]:
    """An empty list would hide that the sidecar's own rights are at fault."""
    for members in view.entries:
        if waiting := [each for each in members.waiting if _may_return(selector, each)]:
            error = view.tenants.holdup_of(members, min(waiting))[1].error
            yield holdup_in(min(waiting), Reason.FORBIDDEN, f"is refused, and no other is permitted: {error}")


def _troubled(view: View, part: Part, is_too_stale: bool) -> Holdup | None:
    """None if its last state will do."""
    namespace, feed, health = part.namespace, part.feed, part.health
    if health.state is State.OVERSIZED or namespace in view.dropped:
        return holdup_in(namespace, Reason.OVERSIZED, _NO_ROOM)
    if health.state is State.MISSING and health.lasting_refusal:
        return _missing(view, namespace, feed.scope, health)
    if is_too_stale and feed.has_synced and not health.refused:
        problem = "has been out of touch for longer than maxStaleness"
        return holdup_in(namespace, Reason.TOO_STALE, problem, error=health.error)
    if namespace != MEMBERSHIP:
        return None if feed.has_synced else _loading(namespace, health, str(feed.scope.resource))
    # Without their informer, the Namespaces have no fences either.
    is_lost = feed.has_synced and feed.informer is None and not health.refused
    return _loading(namespace, health, "Namespaces") if is_lost else None


def _loading(namespace: str, health: Health, what: str) -> Holdup:
    patience = PATIENCE if health.error and not health.refused else FIRST_MEMBERS_TIMEOUT
    return holdup_in(namespace, Reason.NOT_SYNCED, f"has yet to load {what}", patience, health.error)


def _missing(view: View, namespace: str, scope: Scope, health: Health) -> Holdup:
    problem = f"cannot be read without {scope.resource}"
    holdup = holdup_in(namespace, Reason.MISSING, problem, error=health.error)
    is_gone = scope.resource == view.scope.resource and not view.informers
    return holdup._replace(status=health.lasting_refusal) if is_gone else holdup


def _warnings(state: State, namespaces: list[str]) -> Iterator[str]:
    if MEMBERSHIP in namespaces:
        yield f"cachesvc cannot follow which namespaces are members ({state})"
    if names := sorted(filter(None, namespaces)):
        rest = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        named = f"namespace{'s' * (len(names) > 1)} {', '.join(names[:_MOST_NAMED])}{rest}"
        yield f"cachesvc shows the last known state of the {named} ({state})"
