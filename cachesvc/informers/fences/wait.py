"""One read's wait for one informer's fences: for a GET, a LIST, a claim, or one member of a merged list."""

import math
from collections.abc import Iterable, Sequence

from cachesvc.informers.fences.fences import Fences
from cachesvc.informers.fences.unknown_outcomes import Subject
from cachesvc.kube import Selector
from cachesvc.store import Objects

# An event that is known to be coming gets this long to make a lookup needless.
EVENT_HEAD_START = 0.025


class FenceWait:
    """Fences that are raised after the read has arrived do not concern it, so writes cannot starve it.

    It first waits until its unknown outcomes have become known versions, and then for those.
    """

    def __init__(
        self, arrived: float, catch_up_after: float = math.inf, relist_after: float = math.inf
    ) -> None:
        """A read that cannot be forwarded says how long it bears a late watch before each remedy."""
        self.arrived = arrived
        self.catch_up_after = catch_up_after
        self.relist_after = relist_after
        self.unknown: tuple[Subject, ...] = ()
        # Once nothing is unknown: the version at which the informer has all that the read was promised.
        self.version: int | None = None
        self._fences: Fences | None = None
        self._began: float | None = None

    def holds_get(self, fences: Fences, key: str, objects: Objects) -> bool:
        namespace, _, name = key.rpartition("/")
        related = dict.fromkeys([Subject(namespace, name), Subject(namespace), Subject("")])
        if self._lacks_version(
            fences, fences.unknown.standing_at(self.arrived, related), fences.bodies.include(key)
        ):
            return True
        return self._is_behind(fences) and fences.known.block_get(key, objects, self.arrived)

    def holds_list(self, fences: Fences, selectors: Sequence[Selector], objects: Objects) -> bool:
        """For a read of all that match any of `selectors`, which have the same namespace."""
        standing = fences.unknown.standing_at(
            self.arrived, fences.unknown.in_namespace(selectors[0].namespace)
        )
        unknown = (each for each in standing if any(map(each.may_match, selectors)))
        if self._lacks_version(fences, unknown, any(map(fences.bodies.may_match, selectors))):
            return True
        return self._is_behind(fences) and any(
            fences.known.block_list(it, objects, self.arrived) for it in selectors
        )

    def waited(self, now: float) -> float:
        """Counted from the first time that anyone asks."""
        self._began = self._began or now
        return now - self._began

    def to_look_up(self, now: float) -> tuple[Subject, ...]:
        assert self._fences is not None
        is_early = self.waited(now) < EVENT_HEAD_START
        return () if is_early and self._fences.unknown.events_would_resolve(self.unknown) else self.unknown

    def until_next_remedy(self, now: float) -> float:
        due = (EVENT_HEAD_START,) if self.unknown else (self.catch_up_after, self.relist_after)
        return min((left for each in due if (left := each - self.waited(now)) > 0), default=math.inf)

    def _lacks_version(self, fences: Fences, unknown: Iterable[Subject], has_changed_body: bool) -> bool:
        if fences is not self._fences:  # A version holds only for the informer whose fences set it.
            self._fences, self.version, self._began = fences, None, None
        self.unknown = tuple(unknown)
        if self.unknown or has_changed_body:
            self.version = None
        elif self.version is None:
            self.version = fences.known.highest
        return self.version is None

    def _is_behind(self, fences: Fences) -> bool:
        return (self.version or 0) > fences.known.reached
