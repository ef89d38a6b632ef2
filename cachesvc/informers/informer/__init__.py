"""One scope's objects, and how far they can be trusted. No I/O."""

from cachesvc.informers.informer.contents import Contents, RewoundError
from cachesvc.informers.informer.informer import Health, Informer, State

__all__ = ["Contents", "Health", "Informer", "RewoundError", "State"]
