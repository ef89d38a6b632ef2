"""Which members a merged answer lacks or shows stale, and how old the rest may be."""

from collections import defaultdict
from typing import NamedTuple

from cachesvc.informers.informer import State
from cachesvc.informers.manager.tenants import Tenants
from cachesvc.informers.merged.view import View

# Some clients refuse headers of more than 16 KiB in all. The admin API names the rest.
_MOST_NAMED = 25


class Survey(NamedTuple):
    at: float
    hosts_lost: int
    warnings: tuple[str, ...]
    # Members that a warning names do not count, unless there are no others.
    age: float
    is_disconnected: bool
    # Every member is out of touch for longer than maxStaleness, so it is no one tenant's trouble.
    is_too_stale: bool


def survey(view: View, tenants: Tenants, now: float, max_staleness: float) -> Survey:
    absent, stale = _absent(view, tenants), defaultdict(list)
    ages = []
    troubled_ages: list[float] = []
    # Of those that are refused or loading again. They keep their last state past maxStaleness.
    lost_ages: list[float] = []
    for namespace, feed in view.feeds.items():
        host = view.hosts.get(namespace)
        if host and host.health.state is State.SYNCED:
            ages.append(host.age(now))
            continue
        found = feed.registry.registered.get(feed.scope.id)
        state = found.informer.health.state if found else State.SYNCING
        stale[State.SYNCING if state is State.SYNCED else state].append(namespace)
        if found:
            (troubled_ages if found.informer.health.may_serve else lost_ages).append(found.informer.age(now))
    warnings = [
        *(warning("leaves out", names, why) for why, names in absent.items()),
        *(warning("shows the last known state of", names, why) for why, names in stale.items()),
    ]
    if any(each.selection.selector is not None for each in view.entries):
        informer = tenants.namespaces.informer
        if informer and informer.health.state is not State.SYNCED:
            warnings.append(f"cachesvc cannot follow which namespaces are members ({informer.health.state})")
    is_cut_off = not ages and bool(troubled_ages)
    is_too_stale = is_cut_off and min(troubled_ages) > max_staleness
    age = max(ages or troubled_ages or lost_ages, default=0)
    return Survey(now, view.hosts_lost, tuple(warnings), age, is_cut_off, is_too_stale)


def warning(what: str, namespaces: list[str], why: str) -> str:
    named, more = sorted(namespaces)[:_MOST_NAMED], len(namespaces) - _MOST_NAMED
    rest = f" and {more} more" if more > 0 else ""
    return f"cachesvc {what} the namespace{'s' * (len(named) > 1)} {', '.join(named)}{rest} ({why})"


def _absent(view: View, tenants: Tenants) -> dict[str, list[str]]:
    reasons: dict[str, str] = {}
    for members in view.entries:
        reasons |= dict.fromkeys(members.left_out, "maxInformers")
        for namespace in members.waiting:
            holdup = tenants.holdup_of(members, namespace)
            reasons[namespace] = f"{holdup[0].resource} is {holdup[1].state}" if holdup else "maxInformers"
    absent = defaultdict(list)
    for namespace, why in reasons.items():
        if namespace not in view.feeds:
            absent[why].append(namespace)
    return absent
