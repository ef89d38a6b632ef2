"""Objects, indexes and history in memory. No I/O."""

from cachesvc.store.diff import WatchEvent
from cachesvc.store.history import Change, Gap, History
from cachesvc.store.store import Store
from cachesvc.store.stored import Objects, StoredObject

__all__ = ["Change", "Gap", "History", "Objects", "Store", "StoredObject", "WatchEvent"]
