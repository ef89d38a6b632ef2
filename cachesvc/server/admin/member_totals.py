"""Shows a selector's members as one informer, so that the number of series does not grow with the tenants."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from statistics import mode
from typing import Any

from cachesvc.informers.cache import InformerStatus, SelectorStatus, State

_OF_VIEWS = ("history_bytes", "snapshot_bytes", "watchers")
_SUMMED = ("objects", "bytes", "snapshots", *_OF_VIEWS)


class MemberTotals:
    """A counter must not fall when a member leaves, so each total grows by its members' increases."""

    def __init__(self) -> None:
        self._last_seen: dict[str, Counter[str]] = {}
        self._totals: dict[str, Counter[str]] = {}

    def fold(
        self, informers: Iterable[InformerStatus], selectors: Sequence[SelectorStatus]
    ) -> Iterator[tuple[str, InformerStatus]]:
        """Each with its id."""
        members: dict[str, list[InformerStatus]] = {each.id: [] for each in selectors}
        for each in informers:
            if each.is_only_a_member:
                members.setdefault(each.selectors[0], []).append(each)
            else:
                yield each.scope.id, each
        before, self._last_seen = self._last_seen, {}
        self._totals = {each.id: self._totals.get(each.id, Counter()) for each in selectors}
        views_counted: set[str] = set()
        for selector in (each for each in selectors if members[each.id]):
            counts = {
                it.scope.id: Counter(asdict(it.counts)) for it in members[selector.id] if not it.shared_with
            }
            status = _sum_of(selector, members[selector.id])
            # Several selectors may feed one view.
            if (view := selector.view) and view.id not in views_counted:
                views_counted.add(view.id)
                counts[view.id] = Counter(dropped_watchers=view.dropped_watchers)
                status = replace(
                    status, **{key: getattr(status, key) + getattr(view, key) for key in _OF_VIEWS}
                )
            for source, now in counts.items():
                self._totals[selector.id] += now - before.get(source, Counter())
            self._last_seen |= counts
            yield selector.id, replace(status, counts=type(status.counts)(**self._totals[selector.id]))


def _sum_of(selector: SelectorStatus, members: Sequence[InformerStatus]) -> InformerStatus:
    """One tenant's trouble is not the selector's, so it is synced while any member is."""
    serving = [each for each in members if each.state is State.SYNCED] or members
    sums: dict[str, Any] = {key: sum(getattr(each, key) for each in members) for key in _SUMMED}
    return replace(
        members[0],
        scope=selector.scope,
        required=selector.required,
        shared_with=None,
        state=mode(each.state for each in serving),
        age=max(each.age for each in serving),
        lag=max(each.lag for each in members),
        fences=sum(each.fences for each in members if not each.shared_with),
        **sums,
    )
