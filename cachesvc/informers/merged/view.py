"""One merged view: it follows a feed for each member, and keeps their objects and changes as one."""

import asyncio
import math
from itertools import chain
from typing import NamedTuple

from cachesvc import clock
from cachesvc.informers.entries.members import Members
from cachesvc.informers.entries.status import MergedView
from cachesvc.informers.entries.tenants import Tenants
from cachesvc.informers.feed import Cause, FeedEvent, MemberFeed, serving_informer
from cachesvc.informers.informer import Informer
from cachesvc.informers.informer.informer import Settings
from cachesvc.informers.merged.contents import MergedContents
from cachesvc.informers.reads.readable import Holdup
from cachesvc.kube import Scope, Status
from cachesvc.kube.encoding import WireFormat
from cachesvc.memory import BUDGET

# An informer that stays behind what the view has shown for this long is not lagging: etcd was restored.
_LONGEST_LAG = 10.0
# Quiet members' bookmarks move the view's version. Looking for them must not cost more with more members.
_VERSIONS_READ_A_SECOND = 500
_REWOUND = Status(410, "the cluster's history has changed, as after an etcd restore; list again")


class ViewHealth(NamedTuple):
    assessed_at: float
    holdups: list[Holdup]
    # When the member that is furthest behind was current.
    as_of: float
    warnings: tuple[str, ...]
    # No member is in touch with the apiserver; and none has been for maxStaleness.
    is_disconnected: bool
    is_too_stale: bool


class View:
    """Each step is whole before the event loop turns, so no list shows half of a namespace."""

    def __init__(self, scope: Scope, tenants: Tenants) -> None:
        self.scope, self.tenants, self.registry = scope, tenants, tenants.registry
        self.id = f"merged-{scope.id}"
        self.contents = MergedContents(scope)
        # The entries whose members it shows.
        self.entries: list[Members] = []
        self.members: dict[str, MemberFeed] = {}
        # The informer of each member that is being followed.
        self.informers: dict[str, Informer] = {}
        # For each of the others, an empty informer that keeps the age and the fences of its last state.
        self.stand_ins: dict[str, Informer] = {}
        # The members whose last state did not fit in the memory budget.
        self.dropped: set[str] = set()
        self.wire_format: WireFormat | None = None
        # Its first members have entered.
        self.has_started = False
        # As it was last assessed, unless a member has come, gone, or lost its informer since.
        self.health: ViewHealth | None = None
        # When discovery last failed to describe its resource, and why.
        self.undescribed: tuple[float, Holdup] | None = None
        self._marked: dict[str, None] = {}
        self._versions_due_at = 0.0
        # By namespace: the version of its latest change, and since when its informer has been behind that.
        self._newest: dict[str, int] = {}
        self._behind_since: dict[str, float] = {}
        self._was_rewound = False
        # No member had a fence at the last look, and none has raised one since.
        self._is_unfenced = False
        BUDGET.add_buffer(self.contents)
        self.registry.changes.listen(self._note_change)

    @property
    def version(self) -> int:
        """0 until it opens."""
        return self.contents.watchers.log.version if self.contents.watchers else 0

    @property
    def least_version(self) -> int:
        """One that the cluster has reached, if it has no member to tell."""
        return 0 if self.informers else self.tenants.namespaces.version

    @property
    def sample(self) -> Informer | None:
        """Any member's informer, for what they have in common."""
        return next(iter(self.informers.values()), None)

    @property
    def has_fences(self) -> bool:
        if not self._is_unfenced:
            members = [each.fences for each in chain(self.informers.values(), self.stand_ins.values())]
            self._is_unfenced = not any(members)
            for fences in members if self._is_unfenced else ():
                fences.on_raise[self._note_fence] = None
        return not self._is_unfenced

    def status(self) -> MergedView:
        contents, watchers = self.contents, self.contents.watchers
        return MergedView(
            id=self.id,
            resource_version=str(self.version or ""),
            objects=len(contents.objects),
            history_bytes=watchers.log.bytes_with_marks if watchers else 0,
            snapshot_bytes=contents.snapshots.bytes,
            watchers=len(watchers.subscriptions) if watchers else 0,
            dropped_watchers=contents.dropped_watchers,
        )

    def open(self, least_version: int) -> None:
        """It stays closed until it knows a version of the cluster, and how its objects look."""
        version = max((informer.version for informer in self.informers.values()), default=least_version)
        if version and self.wire_format:
            self.contents.open(version)

    def close(self, reason: Status) -> None:
        self.contents.close(reason)
        BUDGET.remove(self.contents)
        self.registry.changes.unlisten(self._note_change)
        while self.members:
            self.members.popitem()[1].detach()
        # Its members' fences may refer to it for a while yet.
        self.contents, self.informers, self.stand_ins = MergedContents(self.scope), {}, {}

    def join(self, namespace: str, version: int) -> None:
        self.members[namespace] = MemberFeed(
            self.registry, self.scope.in_namespace(namespace), self._note_news
        )
        self._catch_up(namespace)
        informer = self.informers.get(namespace)
        self._note_new_members(max(version, informer.version if informer else 0))

    def leave(self, namespace: str, version: int) -> None:
        """`version` is for its DELETED events."""
        for event in self.members.pop(namespace).leave(max(version, self.version)):
            self._apply(namespace, event)
        for by_namespace in (self.informers, self.stand_ins, self._newest, self._behind_since):
            by_namespace.pop(namespace, None)
        self._note_new_members(version)
        self._end_drop(namespace)

    def catch_up(self) -> None:
        """Afterwards it has every event that its members have."""
        # Nothing announces that an informer which was behind the view has reached it.
        self._marked |= dict.fromkeys(self._behind_since)
        while marked := self._marked:
            self._marked = {}
            for namespace in filter(self.members.__contains__, marked):
                self._catch_up(namespace)

    def sweep(self, now: float) -> None:
        self.catch_up()
        if (watchers := self.contents.watchers) and now >= self._versions_due_at:
            self._versions_due_at = now + len(self.informers) / _VERSIONS_READ_A_SECOND
            watchers.log.note_bookmark(max((each.version for each in self.informers.values()), default=0))
        self.contents.sweep(now)

    def _note_fence(self) -> None:
        self._is_unfenced = False

    def _note_change(self, scope: Scope) -> None:
        if (feed := self.members.get(scope.selector.namespace)) and feed.scope == scope:
            self._note_news(feed)

    def _note_news(self, feed: MemberFeed) -> None:
        namespace = feed.scope.selector.namespace
        if self.members.get(namespace) is feed and feed.subscription and feed.subscription.ended:
            self._lose_informer(namespace)  # Now, since its informer may be about to forget its fences.
        if not self._marked:
            asyncio.get_running_loop().call_soon(self.catch_up)
        self._marked[namespace] = None

    def _note_new_members(self, version: int) -> None:
        if watchers := self.contents.watchers:
            watchers.log.note_bookmark(version)
            watchers.ask_for_bookmarks()

    def _catch_up(self, namespace: str) -> None:
        feed = self.members[namespace]
        is_attached = feed.subscription is not None and not feed.subscription.ended
        if is_attached or self._may_attach(namespace, feed):
            for event in filter(None, feed.catch_up()):
                self._apply(namespace, event)
        if (informer := feed.informer) is None:
            self._lose_informer(namespace)
            if feed.subscription is None and feed.count_last_state():
                self._drop(namespace, feed)
        elif self.informers.get(namespace) is not informer or not is_attached:
            self._adopt(namespace, feed, informer)
        if self._was_rewound:
            self._was_rewound, was_open = False, self.contents.watchers is not None
            self.contents.close(_REWOUND)
            if was_open:
                self.open(0)

    def _apply(self, namespace: str, event: FeedEvent) -> None:
        _, old, new, version, cause = event
        if version > self._newest.get(namespace, 0) and (new or cause is Cause.EVENT):
            self._newest[namespace] = version
        if old and new and cause is Cause.RECOVERY and new.version < old.version:
            self._was_rewound = True
        if old and (new is None or new.uid != old.uid):
            self.contents.remove(old, version if new is None else old.version, clock.now())
        if new:
            self.contents.put(new, clock.now())

    def _may_attach(self, namespace: str, feed: MemberFeed) -> bool:
        """An informer that is behind the view would take objects back, which only an etcd restore may."""
        now = clock.now()
        if ended := feed.subscription:
            if ended.error and ended.error.code == 410:
                self._behind_since[namespace] = -math.inf
            feed.detach()
        if (informer := serving_informer(self.registry, feed.scope)) is None:
            return False
        is_behind = informer.version < self._newest.get(namespace, 0)
        if is_behind and now - self._behind_since.setdefault(namespace, now) < _LONGEST_LAG:
            return False
        if now - self._behind_since.pop(namespace, now) >= _LONGEST_LAG:
            self._was_rewound, self._newest[namespace] = True, informer.version
        return True

    def _lose_informer(self, namespace: str) -> None:
        if namespace not in self.stand_ins:
            stand_in = self.stand_ins[namespace] = Informer(self.members[namespace].scope, Settings())
            self.health = None
            if lost := self.informers.pop(namespace, None):
                stand_in.fences, stand_in.heard_at, stand_in.lag = lost.fences, lost.heard_at, lost.lag.copy()

    def _drop(self, namespace: str, feed: MemberFeed) -> None:
        self.contents.drop(feed.last_seen)
        feed.forget()
        self.dropped.add(namespace)
        self.health = None

    def _end_drop(self, namespace: str) -> None:
        """The view cannot tell its clients what has changed there."""
        if namespace in self.dropped and self.contents.watchers:
            problem = f"the objects of the namespace {namespace} did not fit in maxMemory; list again"
            self.contents.watchers.forget_all(Status(410, problem), clock.now())
        self.dropped.discard(namespace)

    def _adopt(self, namespace: str, feed: MemberFeed, informer: Informer) -> None:
        self.informers[namespace] = informer
        if stand_in := self.stand_ins.pop(namespace, None):
            stand_in.notify()
        self._end_drop(namespace)
        self._is_unfenced = False
        self.contents.objects.update(feed.last_seen)  # These are the new informer's copies.
        if feed.wire_format != self.wire_format and not (self.scope.metadata_only and self.wire_format):
            self.wire_format = feed.wire_format
            if self.contents.watchers:  # They would render its objects wrongly. Their clients resume.
                self.contents.watchers.end_all()
