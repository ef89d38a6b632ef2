"""Recognises the writes that would change nothing, and answers them from the cache where that is allowed."""

from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from cachesvc import clock
from cachesvc.informers.cache import Cache, Current
from cachesvc.kube import Form, Read, Reason, Resource
from cachesvc.kube.observations import Observation, Present
from cachesvc.kube.updates import Update
from cachesvc.memory import BUDGET
from cachesvc.server.programs import Programs
from cachesvc.server.stats import ReadStats
from cachesvc.store import StoredObject

# Admission and defaults can change, so in the end every remembered write is sent again.
REMEMBERED_SECONDS = 30 * 60.0
MOST_OBJECTS = 50_000
_MOST_FOR_AN_OBJECT = 4
# With its uid, its place in the table and that many digests.
_OBJECT_BYTES = 600

# True if any change to this object would make the key of the write's claim run again.
_Hears = Callable[[Resource, StoredObject], bool]


class _Harmless(NamedTuple):
    version: int
    since: float
    digests: tuple[bytes, ...]


class HarmlessUpdates:
    """For each object, the requests that are known to change nothing while it stays at one version."""

    def __init__(self) -> None:
        # Oldest first.
        self._by_uid: OrderedDict[str, _Harmless] = OrderedDict()

    @property
    def bytes(self) -> int:
        return len(self._by_uid) * _OBJECT_BYTES

    def give_way(self) -> None:
        self._by_uid = OrderedDict(list(self._by_uid.items())[len(self._by_uid) // 2 + 1 :])

    def has(self, uid: str, version: int, update: Update, now: float) -> bool:
        known = self._known(uid, version, now)
        return known is not None and update.digest in known.digests

    def add(self, uid: str, version: int, update: Update, now: float) -> None:
        by_uid = self._by_uid
        if known := self._known(uid, version, now):
            by_uid[uid] = known._replace(digests=(update.digest, *known.digests)[:_MOST_FOR_AN_OBJECT])
            return
        by_uid.pop(uid, None)
        by_uid[uid] = _Harmless(version, now, (update.digest,))
        while len(by_uid) > MOST_OBJECTS or now - next(iter(by_uid.values())).since > REMEMBERED_SECONDS:
            by_uid.popitem(last=False)
        BUDGET.note_growth(_OBJECT_BYTES)

    def _known(self, uid: str, version: int, now: float) -> _Harmless | None:
        known = self._by_uid.get(uid)
        is_valid = known and known.version == version and now - known.since <= REMEMBERED_SECONDS
        return known if is_valid else None


class Examined(NamedTuple):
    update: Update
    current: Current
    is_skipped: bool


class UnchangedWrites:
    def __init__(self, cache: Cache, programs: Programs, stats: ReadStats) -> None:
        self._cache = cache
        self._programs = programs
        self._stats = stats
        self._harmless = HarmlessUpdates()
        BUDGET.add_buffer(self._harmless)

    def examine(
        self, update: Update, as_get: Read, program: bytes | None, claim_hears: _Hears | None
    ) -> Examined | None:
        """None if it could not be skipped, whatever its body. `as_get` is a GET with the write's headers."""
        resource = update.target.resource
        if not (claim_hears or self._programs.selectors_of(program, resource, update.target.namespace)):
            return None
        # Not for another identity, `no-cache` or another format. A write's parameters are not a read's.
        takes_hit = as_get.form is Form.FULL and as_get.bypass in (None, Reason.PARAMETER)
        if not (
            takes_hit and update.is_plain and (current := self._cache.current(update.target, clock.now()))
        ):
            return None
        # The cache may be a moment behind someone else's change, which the writer must then hear of.
        by_watch = self._programs.hears(program, resource, current.stored)
        if not (by_watch or (claim_hears and claim_hears(resource, current.stored))):
            return None
        is_skipped = current.skips_unchanged_writes and self._is_unchanged(update, current)
        if is_skipped:
            self._stats.count_unchanged(resource, is_skipped=True)
        return Examined(update, current, is_skipped)

    def note_answer(self, examined: Examined, code: int, shown: Observation | None) -> None:
        """A 201 proves nothing about a repeat, which is admitted as an update and not as a create."""
        if code != 200 or not isinstance(shown, Present):
            return
        update, current, _ = examined
        if shown.version != current.stored.version:
            if current.skips_unchanged_writes and update.is_idempotent(current.render(), shown.body):
                self._harmless.add(current.stored.uid, shown.version, update, clock.now())
        # For `suggest`. Asked only now, so that under `send` a write that changes something is not parsed.
        elif not current.skips_unchanged_writes and self._is_unchanged(update, current):
            self._stats.count_unchanged(update.target.resource, is_skipped=False)
        else:
            self._harmless.add(current.stored.uid, shown.version, update, clock.now())

    def _is_unchanged(self, update: Update, current: Current) -> bool:
        stored, now = current.stored, clock.now()
        if self._harmless.has(stored.uid, stored.version, update, now):
            return True
        if is_applied := bool(update.manager) and update.is_applied_in(current.render()):
            self._harmless.add(stored.uid, stored.version, update, now)
        return is_applied
