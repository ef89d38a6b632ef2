"""How far an informer has come in the cluster's history."""

from dataclasses import dataclass

from cachesvc.informers.fences.changed_bodies import SCHEMA_OVERLAP


@dataclass(slots=True)
class Position:
    version: int
    # Every event up to here has arrived. After a deletion at 105 it is 104, since more may share 105.
    complete: int
    # `complete` as it was 5 to 10 s ago. A custom resource resumes from here, so that an edit of its
    # CRD since then gives 410 and a relist.
    trailing: int
    _next_trailing: int
    _trailed_at: float
    _expects_more_deletions: bool = False

    @classmethod
    def listed_at(cls, version: int, now: float) -> "Position":
        return cls(version, version, version, version, now)

    def has_reached(self, version: int) -> bool:
        return version <= (self.complete if self._expects_more_deletions else self.version)

    def trail(self, now: float) -> None:
        """Called now and then while a watch is open."""
        if now - self._trailed_at > SCHEMA_OVERLAP:
            self.trailing, self._next_trailing, self._trailed_at = self._next_trailing, self.complete, now

    def advance(self, version: int) -> None:
        self.version, self.complete = max(self.version, version), max(self.complete, version)

    def advance_by_deletion(self, version: int, expects_more: bool) -> None:
        self.version, self.complete = version, max(self.complete, version - 1)
        self._expects_more_deletions = expects_more
