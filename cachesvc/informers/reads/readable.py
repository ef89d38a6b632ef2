"""What `decide` needs of an informer or a merged view, and what either says when it cannot answer yet."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from cachesvc.informers.answers import ObjectHit, Origin, Reject
from cachesvc.informers.fences.wait import FenceWait
from cachesvc.informers.informer import Informer
from cachesvc.informers.reflector.resolver import Confirmation
from cachesvc.informers.watch.subscription import Subscription
from cachesvc.kube import Read, Reason, Selector, Status
from cachesvc.kube.encoding import WireFormat
from cachesvc.store import StoredObject
from cachesvc.store.snapshots import Snapshots


class Holdup(NamedTuple):
    """Why a read cannot be answered from the cache now."""

    reason: Reason
    # How long that is worth waiting for. With infinity, a watch is accepted meanwhile.
    patience: float = 0
    # The member, in a merged view.
    namespace: str = ""
    cause: str | None = None
    # The answer once the patience is over, if forwarding would not do.
    status: Status | None = None
    # Whose next change may end it. With None, that is a change of the entries or of some informer's state.
    informer: Informer | None = None
    fence: FenceWait | None = None
    # Starts the request that would end it.
    ask: Callable[[], None] | None = None


class ReadState(Struct):
    """What one read keeps from one decision to the next."""

    arrived: float
    # The headers of its watch have gone out.
    is_accepted: bool = False
    # Both are by member. One informer counts as the member with no name.
    fence_waits: dict[str, FenceWait] = {}
    confirmations: dict[str, Confirmation] = {}


class Readable(Protocol):
    """An informer or a merged view, as it stands until the next `await`."""

    def rank(self, read: Read, now: float) -> tuple[int, ...]:
        """Of several, the highest answers, or says why none can."""

    def holdups(self, read: Read, state: ReadState, now: float) -> list[Holdup]:
        """Only if there are none may the rest be used, but for `snapshots`."""

    @property
    def snapshots(self) -> Snapshots | None: ...

    @property
    def wire_format(self) -> WireFormat: ...

    @property
    def object_count(self) -> int: ...

    def origin(self, read: Read, now: float) -> Origin: ...

    def object_hit(self, read: Read, now: float) -> ObjectHit: ...

    def select(self, selector: Selector) -> tuple[list[StoredObject], Selector]:
        """The objects that could match, in list order, and what is left to check on each."""

    def subscribe(self, read: Read, shown: Sequence[StoredObject] | None) -> Subscription | Reject:
        """To all that follows the current objects, `shown`. With None, to all after the read's version."""


class Candidates(Struct):
    """Those that hold the resource and namespace of one read."""

    readables: Sequence[Readable]
    # What keeps all of them from answering, or that there are none.
    holdup: Holdup | None = None
    # The read selects by this field, which the apiserver cannot.
    index: str | None = None
    # The apiserver's answer would show namespaces that are no members.
    is_merged: bool = False
