"""Which of a view's members keep it from a whole answer, and how old that answer would be. No I/O."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cachesvc.informers.entries.entry import Members
from cachesvc.informers.entries.tenants import FIRST_MEMBERS_TIMEOUT, Tenants
from cachesvc.informers.feed import MemberFeed
from cachesvc.informers.informer import Health, Informer, State
from cachesvc.informers.merged.view import View
from cachesvc.kube import Reason, Scope, Selector, Status
from cachesvc.kube.fields import NAMESPACE

# In place of a member's name: the Namespaces, which say who the members are.
MEMBERSHIP = ""
# For trouble that may be over in a moment, counted from the last time that another member passed.
PATIENCE = 5.0
# Some clients refuse headers of more than 16 KiB in all. The admin API names the rest.
_MOST_NAMED = 25
_NO_ROOM = "does not fit in maxMemory; raise that or narrow the entry, and send SIGHUP"


class Holdup(NamedTuple):
    """Why a merged answer would not be whole."""

    namespace: str
    reason: Reason
    problem: str
    # How long it is worth waiting.
    patience: float = 0
    # What the apiserver would answer too.
    status: Status | None = None

    def __str__(self) -> str:
        return f"the {f'namespace {self.namespace}' if self.namespace else 'set of members'} {self.problem}"


class Survey(NamedTuple):
    at: float
    losses: int
    holdups: list[Holdup]
    # When the member that is furthest behind was current.
    as_of: float
    warnings: tuple[str, ...]
    # No member is in touch with the apiserver; and none has been for maxStaleness.
    is_disconnected: bool
    is_too_stale: bool

    def age(self, now: float) -> int:
        return int(now - self.as_of)


def may_return(selector: Selector, namespace: str) -> bool:
    terms = (term for term in selector.fields if term.path == NAMESPACE)
    in_shard = not selector.shard or selector.shard.may_hold(f"{namespace}/")
    return in_shard and all(term.accepts(namespace) for term in terms)


def names_namespaces(selector: Selector) -> bool:
    return bool(selector.shard) or any(term.path == NAMESPACE for term in selector.fields)


def informers_of(view: View, tenants: Tenants, selector: Selector) -> Iterator[tuple[str, Informer, Health]]:
    """Those on which a read depends, by namespace."""
    namespaces = tenants.namespaces
    if any(each.entry.selector is not None for each in view.entries) and namespaces.informer:
        yield MEMBERSHIP, *_source_of(namespaces.feed, namespaces.feed.informer, namespaces.informer, tenants)
    is_narrow = names_namespaces(selector)
    for namespace, feed in view.feeds.items():
        if not is_narrow or may_return(selector, namespace):
            yield (
                namespace,
                *_source_of(feed, view.hosts.get(namespace), view.stand_ins.get(namespace), tenants),
            )


def _source_of(
    feed: MemberFeed, host: Informer | None, stand_in: Informer | None, tenants: Tenants
) -> tuple[Informer, Health]:
    if host := host or feed.quiet_informer:
        return host, host.health
    assert stand_in
    health = tenants.health_of(feed.scope)
    return stand_in, Health(State.SYNCING) if health.state is State.SYNCED else health


def survey(
    view: View,
    tenants: Tenants,
    selector: Selector,
    confirmed: Mapping[str, float],
    now: float,
    max_staleness: float,
) -> Survey:
    """`confirmed` says when a consistent list last found a member to be current."""
    holdups = [each for members in view.entries for each in _outside(view, tenants, members, selector)]
    oldest, stale, synced, cut_off_for = 0.0, defaultdict(list), 0, math.inf
    for namespace, informer, health in informers_of(view, tenants, selector):
        oldest = max(oldest, min(informer.age(now), now - confirmed.get(namespace, -math.inf)))
        silence = now - informer.heard_at
        if health.state is State.SYNCED:
            synced += namespace != MEMBERSHIP
            continue
        stale[health.state].append(namespace)
        if health.may_serve and namespace != MEMBERSHIP:
            cut_off_for = min(cut_off_for, silence)
        if holdup := _troubled(view, tenants, namespace, health, silence > max_staleness):
            holdups.append(holdup)
    if not view.feeds and not holdups:
        holdups += _none_permitted(view, tenants, selector)
    is_cut_off = not synced and cut_off_for < math.inf
    sample = view.sample
    warnings = (
        *(sample.warnings if sample else ()),
        *(it for each in stale.items() for it in _warnings(*each)),
    )
    return Survey(
        now,
        view.losses,
        holdups,
        now - oldest,
        warnings,
        is_cut_off,
        is_cut_off and cut_off_for > max_staleness,
    )


def _outside(view: View, tenants: Tenants, members: Members, selector: Selector) -> Iterator[Holdup]:
    """For the namespaces that an entry selects, and that the view does not show."""
    if members.is_retired:
        return
    if members.entry.selector is not None and not tenants.namespaces.are_known:
        informer = tenants.namespaces.informer
        health = informer.health if informer else Health(State.SYNCING)
        if health.lasting_refusal:
            yield Holdup(MEMBERSHIP, Reason.FORBIDDEN, f"needs list and watch on Namespaces: {health.error}")
        else:
            yield _loading(MEMBERSHIP, health, "Namespaces")
    if members.error:
        yield Holdup(MEMBERSHIP, Reason.OVERSIZED, f"is too large: {members.error}")
    for namespace in sorted(members.waiting):
        if namespace in view.feeds or not may_return(selector, namespace):
            continue
        scope, health = tenants.holdup_of(members, namespace)
        if health.state is State.MISSING:
            yield _missing(view, namespace, scope, health)
        elif health.state is State.OVERSIZED:
            yield Holdup(namespace, Reason.OVERSIZED, _NO_ROOM)
        elif not tenants.is_forbidden(members, namespace):
            yield _loading(namespace, health, str(scope.resource))
        elif namespace in members.entry.named:
            problem = f"is refused; permit it, or remove it from the entry: {health.error}"
            yield Holdup(namespace, Reason.FORBIDDEN, problem)


def _none_permitted(view: View, tenants: Tenants, selector: Selector) -> Iterator[Holdup]:
    """An empty list would hide that the sidecar's own rights are at fault."""
    for members in view.entries:
        if waiting := [each for each in members.waiting if may_return(selector, each)]:
            error = tenants.holdup_of(members, min(waiting))[1].error
            yield Holdup(min(waiting), Reason.FORBIDDEN, f"is refused, and no other is permitted: {error}")


def _troubled(
    view: View, tenants: Tenants, namespace: str, health: Health, is_too_stale: bool
) -> Holdup | None:
    """None if its last state will do."""
    feed = tenants.namespaces.feed if namespace == MEMBERSHIP else view.feeds[namespace]
    if health.state is State.OVERSIZED or namespace in view.dropped:
        return Holdup(namespace, Reason.OVERSIZED, _NO_ROOM)
    if health.state is State.MISSING and health.lasting_refusal:
        return _missing(view, namespace, feed.scope, health)
    if is_too_stale and feed.has_synced and not health.refused:
        cause = f": {health.error}" if health.error else ""
        return Holdup(
            namespace, Reason.TOO_STALE, f"has been out of touch for longer than maxStaleness{cause}"
        )
    # Without their informer, the Namespaces have no fences either.
    if namespace == MEMBERSHIP and feed.has_synced and feed.informer is None and not health.refused:
        return _loading(namespace, health, "Namespaces")
    return (
        None
        if feed.has_synced or namespace == MEMBERSHIP
        else _loading(namespace, health, str(feed.scope.resource))
    )


def _loading(namespace: str, health: Health, what: str) -> Holdup:
    cause = f": {health.error}" if health.error else ""
    is_failing = health.error and not health.refused
    patience = PATIENCE if is_failing else FIRST_MEMBERS_TIMEOUT
    return Holdup(namespace, Reason.NOT_SYNCED, f"has yet to load {what}{cause}", patience)


def _missing(view: View, namespace: str, scope: Scope, health: Health) -> Holdup:
    is_gone = scope.resource == view.scope.resource and not view.hosts
    problem = f"cannot be read without {scope.resource}: {health.error}"
    return Holdup(namespace, Reason.MISSING, problem, status=health.lasting_refusal if is_gone else None)


def _warnings(state: State, namespaces: list[str]) -> Iterator[str]:
    if MEMBERSHIP in namespaces:
        yield f"cachesvc cannot follow which namespaces are members ({state})"
    if names := sorted(filter(None, namespaces)):
        rest = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        named = f"namespace{'s' * (len(names) > 1)} {', '.join(names[:_MOST_NAMED])}{rest}"
        yield f"cachesvc shows the last known state of the {named} ({state})"
