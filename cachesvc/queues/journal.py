"""The last claims of each key, for as many keys as fit. No I/O."""

from collections import Counter, OrderedDict
from collections.abc import Iterable
from itertools import islice

from msgspec import Struct

from cachesvc.queues.causes import Trigger
from cachesvc.queues.claims import Claim, ClaimedWrite, Outcome

MOST_CLAIMS = 10

_MOST_BYTES = 4 << 20
_KEPT_OF_ERROR = 512
_KEY_BYTES = 170
_RECORD_BYTES = 220
# With the paths that it may come to hold.
_EVENT_BYTES = 400
_WRITE_BYTES = 350
_EVENTS_SEARCHED = 10


class JournalEntry(Struct, gc=False):
    """A claim that has ended."""

    granted_at: float
    ended_at: float
    attempt: int
    worker: str
    triggers: tuple[Trigger, ...]
    outcome: Outcome
    error: str
    writes: tuple[ClaimedWrite, ...]
    write_count: int
    size: int


class Journal:
    def __init__(self) -> None:
        self.bytes = 0
        # The key that ran longest ago comes first, and of its records the newest.
        self._records: OrderedDict[str, tuple[JournalEntry, ...]] = OrderedDict()

    def of(self, key: str) -> tuple[JournalEntry, ...]:
        return self._records.get(key, ())

    def add(self, claim: Claim, now: float) -> None:
        assert claim.result
        outcome, error, writes = claim.result.outcome, claim.result.error[:_KEPT_OF_ERROR], claim.writes
        size = _RECORD_BYTES + len(error) + len(claim.worker) + _WRITE_BYTES * len(writes)
        for trigger in claim.triggers:
            size += _EVENT_BYTES if trigger.type else 0
        began, worker, count = claim.granted_at, claim.worker, claim.write_count
        record = JournalEntry(
            began, now, claim.attempt, worker, claim.triggers, outcome, error, writes, count, size
        )
        if not (earlier := self._records.pop(claim.key, ())):
            size += _KEY_BYTES
        elif len(earlier) == MOST_CLAIMS:
            size, earlier = size - earlier[-1].size, earlier[:-1]
        self._records[claim.key] = (record, *earlier)
        self.bytes += size
        if self.bytes > _MOST_BYTES:
            self._shrink_to(_MOST_BYTES)

    def give_way(self) -> None:
        self._shrink_to(self.bytes // 2)

    def _shrink_to(self, size: int) -> None:
        while self.bytes > size:
            self.bytes -= _KEY_BYTES
            for record in self._records.popitem(last=False)[1]:
                self.bytes -= record.size


def commonest_cause(triggers: Iterable[Trigger]) -> str:
    """Of the first few, in words."""
    causes: Counter[str] = Counter()
    for trigger in islice(triggers, _EVENTS_SEARCHED):
        subject = f"{trigger.resource} {trigger.key}"
        if difference := trigger.edit and trigger.type == "MODIFIED" and trigger.edit.difference():
            writer = difference.manager or "someone"
            causes.update(f"{writer} keeps changing {path} of {subject}" for path in difference.paths)
        if trigger.type and not (difference and difference.paths):
            causes[f"{subject} keeps being {trigger.type.lower()}"] += 1
        elif not trigger.type:
            causes[f"most of its triggers are of the cause {trigger.cause}"] += 1
    return next((cause for cause, _ in causes.most_common(1)), "its triggers are not known")
