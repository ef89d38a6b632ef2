"""Objects, indexes and history in memory. No I/O."""

from cachesvc.store.diff import WatchEvent
from cachesvc.store.history import Change, History, RelistDiff
from cachesvc.store.store import Store
from cachesvc.store.stored import Objects, StoredObject

__all__ = ["Change", "History", "Objects", "RelistDiff", "Store", "StoredObject", "WatchEvent"]
