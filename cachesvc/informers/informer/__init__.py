"""One scope's objects, and how far they can be trusted. No I/O."""

from cachesvc.informers.informer.health import Health, State
from cachesvc.informers.informer.informer import Informer
from cachesvc.informers.informer.replica import Replica, RewoundError

__all__ = ["Health", "Informer", "Replica", "RewoundError", "State"]
