"""One merged view: it follows a feed for each member, and keeps their objects and changes as one."""

import asyncio
from collections.abc import Callable, Iterable
from itertools import chain

from cachesvc import clock
from cachesvc.informers.entries.entry import Members
from cachesvc.informers.entries.status import MergedView
from cachesvc.informers.feed import Cause, Feed, FeedEvent, MemberFeed, serving_informer
from cachesvc.informers.informer import Informer
from cachesvc.informers.informer.informer import Settings
from cachesvc.informers.merged.contents import MergedContents
from cachesvc.informers.registry.registry import Registry
from cachesvc.kube import Scope, Status
from cachesvc.kube.encoding import WireFormat
from cachesvc.memory import BUDGET

# An informer that stays behind what the view has shown for this long is not lagging: etcd was restored.
_LONGEST_LAG = 10.0

# Quiet members' bookmarks move the view's version. Looking for them must not cost more with more members.
_VERSIONS_READ_A_SECOND = 500


class View:
    """Each step is whole before the event loop turns, so no list shows half of a namespace."""

    def __init__(self, scope: Scope, registry: Registry, on_loss: Callable[[], None]) -> None:
        """`on_loss` is called when a member loses its informer or its last state."""
        self.scope = scope
        self.id = f"merged-{scope.id}"
        self.contents = MergedContents(scope)
        # The entries whose members it shows.
        self.entries: list[Members] = []
        self._feed = Feed(registry, scope, self._note_news)
        self.members = self._feed.members
        # The informer of each member that is being followed.
        self.informers: dict[str, Informer] = {}
        # For each of the others, an empty informer that keeps the age and the fences of its last state.
        self.stand_ins: dict[str, Informer] = {}
        # The members whose last state did not fit in the memory budget.
        self.dropped: set[str] = set()
        self.wire_format: WireFormat | None = None
        # Its first members have entered.
        self.has_started = False
        self._registry = registry
        self._on_loss = on_loss
        self._is_catch_up_due = False
        self._versions_due_at = 0.0
        # By namespace: the version of its latest change, and since when its informer has been behind that.
        self._newest: dict[str, int] = {}
        self._behind_since: dict[str, float] = {}
        self._was_rewound = False
        # No member had a fence at the last look, and none has raised one since.
        self._is_unfenced = False
        BUDGET.add_buffer(self.contents)

    @property
    def is_open(self) -> bool:
        return self.contents.watchers is not None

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
            resource_version=str(watchers.log.version) if watchers else "",
            objects=len(contents.objects.by_key),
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
        self._feed.close()
        # Its members' fences may refer to it for a while yet.
        self.contents = MergedContents(self.scope)
        for by_namespace in (self.members, self.informers, self.stand_ins):
            by_namespace.clear()

    def join(self, namespace: str, version: int) -> None:
        self._catch_up(self._feed.join(namespace))
        informer = self.informers.get(namespace)
        self._note_new_members(max(version, informer.version if informer else 0))

    def leave(self, namespace: str, version: int) -> None:
        """`version` is for its DELETED events."""
        watchers = self.contents.watchers
        for _ in self._feed.leave(
            namespace, self._apply, max(version, watchers.log.version if watchers else 0)
        ):
            pass
        for by_namespace in (self.informers, self.stand_ins, self._newest, self._behind_since):
            by_namespace.pop(namespace, None)
        self._note_new_members(version)
        self._end_drop(namespace)

    def catch_up(self) -> None:
        """Afterwards it has every event that its members have."""
        # Nothing announces that an informer which was behind the view has reached it.
        marked = [*self._behind_since, *self._feed.take_marked()]
        while marked:
            for namespace in filter(self.members.__contains__, marked):
                self._catch_up(self.members[namespace])
            marked = self._feed.take_marked()
        self._is_catch_up_due = False

    def sweep(self, now: float) -> None:
        self.catch_up()
        if (watchers := self.contents.watchers) and now >= self._versions_due_at:
            self._versions_due_at = now + len(self.informers) / _VERSIONS_READ_A_SECOND
            watchers.log.note_bookmark(max((each.version for each in self.informers.values()), default=0))
        self.contents.sweep(now)

    def _note_fence(self) -> None:
        self._is_unfenced = False

    def _note_news(self, feed: MemberFeed) -> None:
        if (
            self.members.get(feed.scope.selector.namespace) is feed
            and feed.subscription
            and feed.subscription.ended
        ):
            self._lose_informer(feed)  # Now, since its informer may be about to forget its fences.
        if not self._is_catch_up_due:
            self._is_catch_up_due = True
            asyncio.get_running_loop().call_soon(self.catch_up)

    def _note_new_members(self, version: int) -> None:
        if watchers := self.contents.watchers:
            watchers.log.note_bookmark(version)
            watchers.ask_for_bookmarks()

    def _catch_up(self, feed: MemberFeed) -> None:
        namespace = feed.scope.selector.namespace
        is_attached = feed.subscription is not None and not feed.subscription.ended
        if is_attached or self._may_attach(feed, namespace):
            for _ in feed.catch_up(self._apply):
                pass
        if (informer := feed.informer) is None:
            self._lose_informer(feed)
            if feed.subscription is None and feed.count_last_state():
                self._drop(feed)
        elif self.informers.get(namespace) is not informer or not is_attached:
            self._adopt(feed, informer)
        if self._was_rewound:
            self._was_rewound, was_open = False, self.is_open
            self.contents.close(
                Status(410, "the cluster's history has changed, as after an etcd restore; list again")
            )
            if was_open:
                self.open(0)

    def _may_attach(self, feed: MemberFeed, namespace: str) -> bool:
        if feed.subscription and feed.subscription.error and feed.subscription.error.code == 410:
            self._behind_since[namespace] = -_LONGEST_LAG
        if feed.subscription:
            feed.detach()
        if (informer := serving_informer(self._registry, feed.scope)) is None:
            return False
        if informer.version < self._newest.get(namespace, 0):
            self._behind_since.setdefault(namespace, clock.now())
            if clock.now() - self._behind_since[namespace] < _LONGEST_LAG:
                return False
        if clock.now() - self._behind_since.pop(namespace, clock.now()) >= _LONGEST_LAG:
            self._was_rewound, self._newest[namespace] = True, informer.version
        return True

    def _lose_informer(self, feed: MemberFeed) -> None:
        namespace = feed.scope.selector.namespace
        if namespace not in self.stand_ins:
            stand_in = self.stand_ins[namespace] = Informer(feed.scope, Settings())
            self._on_loss()
            if informer := self.informers.pop(namespace, None):
                stand_in.fences, stand_in.heard_at, stand_in.lag = (
                    informer.fences,
                    informer.heard_at,
                    informer.lag.copy(),
                )

    def _drop(self, feed: MemberFeed) -> None:
        self.contents.drop(feed.last_seen)
        feed.forget()
        self.dropped.add(feed.scope.selector.namespace)
        self._on_loss()

    def _end_drop(self, namespace: str) -> None:
        """The view cannot tell its clients what has changed there."""
        if namespace in self.dropped and (watchers := self.contents.watchers):
            reason = Status(
                410, f"the objects of the namespace {namespace} did not fit in maxMemory; list again"
            )
            watchers.forget_all(reason, clock.now())
        self.dropped.discard(namespace)

    def _adopt(self, feed: MemberFeed, informer: Informer) -> None:
        self.informers[namespace := feed.scope.selector.namespace] = informer
        if stand_in := self.stand_ins.pop(namespace, None):
            stand_in.notify()
        self._end_drop(namespace)
        self._is_unfenced = False
        self.contents.objects.by_key.update(feed.last_seen)  # These are the new informer's copies.
        if feed.wire_format != self.wire_format and not (self.scope.metadata_only and self.wire_format):
            self.wire_format = feed.wire_format
            if self.contents.watchers:  # They would render its objects wrongly. Their clients resume.
                self.contents.watchers.end_all()

    def _apply(self, update: FeedEvent) -> Iterable[None]:
        key, old, new, version, cause = update
        namespace, now = key.partition("/")[0], clock.now()
        if version > self._newest.get(namespace, 0) and (new or cause is Cause.EVENT):
            self._newest[namespace] = version
        if old and new and cause is Cause.RECOVERY and new.version < old.version:
            self._was_rewound = True
        if old and (new is None or new.uid != old.uid):
            self.contents.remove(old, version if new is None else old.version, now)
        if new:
            self.contents.put(new, now)
        return ()
