"""What the cache says to a read. These values are all that the server sees of it."""

from collections.abc import Awaitable, Callable, Sequence

from msgspec import Struct

from cachesvc.informers.watch.progress import step_of as step_of
from cachesvc.informers.watch.subscription import Batch as Batch
from cachesvc.informers.watch.subscription import Events as Events
from cachesvc.informers.watch.subscription import Subscription
from cachesvc.kube import Reason, Status
from cachesvc.kube.encoding import WireFormat
from cachesvc.store import StoredObject


class Origin(Struct, frozen=True, gc=False):
    """The informer or merged view behind a hit, as it stood then."""

    id: str
    version: int
    age: int  # In seconds.
    disconnected: bool
    # The apiserver's own, and which members a merged view shows stale.
    warnings: tuple[str, ...] = ()


class ObjectHit(Struct, gc=False):
    origin: Origin
    wire_format: WireFormat
    found: StoredObject | None  # None is a trusted 404.


class ListHit(Struct):
    origin: Origin
    wire_format: WireFormat
    version: int
    objects: Sequence[StoredObject]
    # How many its informer or merged view holds.
    out_of: int
    continue_token: str = ""
    remaining: int | None = None


class WatchHit(Struct):
    origin: Origin
    wire_format: WireFormat
    # ADDED for each current object, if the watch asked for them.
    initial: Events | None
    # Its receiver must end it.
    subscription: Subscription


class WatchAccepted(Struct):
    """The watch may begin. Its answer comes after the first sync, or is None if its informer goes."""

    origin: Origin
    after_sync: Callable[[], Awaitable["Answer | None"]]


class Confirmed(Struct):
    """The cache lacks the object, and this is what the apiserver said of it."""

    result: bytes | Status


class Forward(Struct):
    reason: Reason


class Reject(Struct):
    reason: Reason
    status: Status


Answer = ObjectHit | ListHit | WatchHit | WatchAccepted | Confirmed | Forward | Reject


class Pending(Struct):
    """The answer needs a wait, a request or long work. Nothing begins until it is awaited."""

    answer: Callable[[], Awaitable[Answer]]


async def settled(answer: Answer | Pending) -> Answer:
    return await answer.answer() if isinstance(answer, Pending) else answer
