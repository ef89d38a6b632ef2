"""The entries from the admin API that have a `namespaceSelector` or a merged view. Each is held whole."""

from collections.abc import Callable
from typing import NamedTuple

from cachesvc.config.schema import ResourceConfig
from cachesvc.informers.entries.entry import Entry


class _Hold(NamedTuple):
    entry: ResourceConfig
    holder: str
    # The id that the holder was told. It changes if the resource's name resolves only later.
    first_id: str


class HeldSelections:
    def __init__(self, resolve: Callable[[ResourceConfig, str], Entry]) -> None:
        self._resolve = resolve
        self._holds: dict[tuple[str, str], _Hold] = {}

    def __len__(self) -> int:
        return len(self._holds)

    @property
    def entries(self) -> list[ResourceConfig]:
        return [hold.entry for hold in self._holds.values()]

    @property
    def selections(self) -> list[Entry]:
        return [self._resolve(hold.entry, hold.holder) for hold in self._holds.values()]

    def holds(self, entry: ResourceConfig, holder: str) -> bool:
        return (holder, repr(entry)) in self._holds

    def add(self, entry: ResourceConfig, holder: str) -> None:
        self._holds.setdefault((holder, repr(entry)), _Hold(entry, holder, self._resolve(entry, holder).id))

    def current_id(self, selection_id: str) -> str:
        renamed = (self._id_of(hold) for hold in self._holds.values() if hold.first_id == selection_id)
        return next(renamed, selection_id)

    def release(self, selection_id: str, holder: str | None) -> None:
        """Drops one holder's hold, or with None all of them."""
        self._holds = {
            key: hold
            for key, hold in self._holds.items()
            if holder not in (None, hold.holder) or self._id_of(hold) != selection_id
        }

    def _id_of(self, hold: _Hold) -> str:
        return self._resolve(hold.entry, hold.holder).id
