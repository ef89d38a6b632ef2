"""One scope's objects, and how far they can be trusted. No I/O."""

from cachesvc.informers.informer.contents import Contents, RewoundError
from cachesvc.informers.informer.health import Health, State
from cachesvc.informers.informer.informer import Informer

__all__ = ["Contents", "Health", "Informer", "RewoundError", "State"]
