"""One merged view: it follows a feed for each member, and keeps their objects and changes as one."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

from cachesvc import clock
from cachesvc.informers.entries.entry import Members
from cachesvc.informers.entries.status import ViewStatus
from cachesvc.informers.feed import Cause, MemberFeed, Update, serving_informer
from cachesvc.informers.fences.raised import RAISED
from cachesvc.informers.informer import Informer
from cachesvc.informers.informer.informer import Settings
from cachesvc.informers.merged.state import MergedState
from cachesvc.informers.registry.registry import Registry
from cachesvc.kube import Scope, Status
from cachesvc.kube.encoding import WireFormat

# An informer that stays behind what the view has shown for this long is not lagging: etcd was restored.
_LONGEST_LAG = 10.0

# Quiet members' bookmarks move the view's version. Looking for them must not cost more with more members.
_VERSIONS_READ_A_SECOND = 500


class View:
    """Each step is whole before the event loop turns, so no list shows half of a namespace."""

    def __init__(self, scope: Scope, registry: Registry) -> None:
        self.scope = scope
        self.id = f"merged-{scope.id}"
        self.state = MergedState(scope)
        # The entries whose members it shows.
        self.entries: list[Members] = []
        self.feeds: dict[str, MemberFeed] = {}
        # The informer of each member that is being followed.
        self.hosts: dict[str, Informer] = {}
        # For each of the others, an empty informer that keeps the age and the fences of its last state.
        self.stand_ins: dict[str, Informer] = {}
        # The members whose last state has given way to the memory budget.
        self.dropped: set[str] = set()
        # How often a member has lost its informer or its last state.
        self.losses = 0
        self.wire_format: WireFormat | None = None
        # Its first members have entered.
        self.has_started = False
        self._registry = registry
        self._marked: dict[MemberFeed, None] = {}
        self._versions_due_at = 0.0
        # By namespace: the version of its latest change, and since when its informer has been behind that.
        self._newest: dict[str, int] = {}
        self._behind_since: dict[str, float] = {}
        self._was_rewound = False
        # The count of raised fences at which no member had one.
        self._unfenced_at: int | None = None

    @property
    def is_open(self) -> bool:
        return self.state.watchers is not None

    @property
    def sample(self) -> Informer | None:
        """Any member's informer, for what they have in common."""
        return next(iter(self.hosts.values()), None)

    @property
    def has_fences(self) -> bool:
        if self._unfenced_at != RAISED.count:
            if any(len(each.fences) for each in chain(self.hosts.values(), self.stand_ins.values())):
                return True
            self._unfenced_at = RAISED.count
        return False

    def status(self) -> ViewStatus:
        state, watchers = self.state, self.state.watchers
        return ViewStatus(
            id=self.id,
            version=watchers.log.version if watchers else 0,
            objects=len(state.objects.by_key),
            history_bytes=watchers.log.bytes_with_marks if watchers else 0,
            snapshot_bytes=state.snapshots.bytes,
            watchers=len(watchers.subscriptions) if watchers else 0,
            dropped_watchers=state.dropped_watchers,
        )

    def open(self, least_version: int) -> None:
        """It stays closed until it knows a version of the cluster, and how its objects look."""
        version = max((host.version for host in self.hosts.values()), default=least_version)
        if version and self.wire_format:
            self.state.open(version)

    def close(self, reason: Status) -> None:
        self.state.close(reason)
        for feed in self.feeds.values():
            feed.detach()
        self.feeds, self.hosts, self.stand_ins, self._marked, self.wire_format = {}, {}, {}, {}, None

    def join(self, namespace: str, version: int) -> None:
        scope = replace(self.scope, selector=self.scope.selector._replace(namespace=namespace))
        self.feeds[namespace] = MemberFeed(self._registry, scope, self._note_news)
        self._catch_up(self.feeds[namespace])
        self._note_new_members(max(version, host.version) if (host := self.hosts.get(namespace)) else version)

    def leave(self, namespace: str, version: int) -> None:
        """`version` is for its DELETED events."""
        feed, watchers = self.feeds.pop(namespace), self.state.watchers
        for _ in feed.leave(self._apply, max(version, watchers.log.version if watchers else 0)):
            pass
        for by_namespace in (self.hosts, self.stand_ins, self._newest, self._behind_since):
            by_namespace.pop(namespace, None)
        self._note_new_members(version)
        self._end_drop(namespace)

    def catch_up(self) -> None:
        """Afterwards it has every event that its members have."""
        while self._marked:
            marked, self._marked = self._marked, {}
            for feed in marked:
                if self.feeds.get(feed.scope.selector.namespace) is feed:
                    self._catch_up(feed)

    def refresh(self) -> None:
        """Also looks for the informers that members have lost."""
        if self.stand_ins:
            self._marked |= {self.feeds[name]: None for name in self.stand_ins}
        self.catch_up()

    def sweep(self, now: float) -> None:
        self.refresh()
        if (watchers := self.state.watchers) and now >= self._versions_due_at:
            self._versions_due_at = now + len(self.hosts) / _VERSIONS_READ_A_SECOND
            watchers.log.note_bookmark(max((host.version for host in self.hosts.values()), default=0))
        self.state.sweep(now)

    def _note_news(self, feed: MemberFeed) -> None:
        is_member = self.feeds.get(feed.scope.selector.namespace) is feed
        if is_member and feed.subscription and feed.subscription.ended:
            self._lose_host(feed)  # Now, since its informer may be about to forget its fences.
        if not self._marked:
            asyncio.get_running_loop().call_soon(self.catch_up)
        self._marked[feed] = None

    def _note_new_members(self, version: int) -> None:
        if watchers := self.state.watchers:
            watchers.log.note_bookmark(version)
            watchers.ask_for_bookmarks()

    def _catch_up(self, feed: MemberFeed) -> None:
        namespace = feed.scope.selector.namespace
        is_attached = feed.subscription is not None and not feed.subscription.ended
        if is_attached or self._may_attach(feed, namespace):
            for _ in feed.catch_up(self._apply):
                pass
        if (host := feed.informer) is None:
            self._lose_host(feed)
            if feed.subscription is None and feed.count_last_state():
                self._drop(feed)
        elif self.hosts.get(namespace) is not host or not is_attached:
            self._adopt(feed, host)
        if self._was_rewound:
            self._was_rewound, was_open = False, self.is_open
            self.state.close(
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

    def _lose_host(self, feed: MemberFeed) -> None:
        namespace = feed.scope.selector.namespace
        if namespace not in self.stand_ins:
            stand_in = self.stand_ins[namespace] = Informer(feed.scope, Settings())
            self.losses += 1
            if host := self.hosts.pop(namespace, None):
                stand_in.fences, stand_in.heard_at, stand_in.lag = host.fences, host.heard_at, host.lag.copy()

    def _drop(self, feed: MemberFeed) -> None:
        self.state.drop(feed.last_seen)
        feed.forget()
        self.dropped.add(feed.scope.selector.namespace)
        self.losses += 1

    def _end_drop(self, namespace: str) -> None:
        """The view cannot tell its clients what has changed there."""
        if namespace in self.dropped and (watchers := self.state.watchers):
            reason = Status(
                410, f"the objects of the namespace {namespace} did not fit in maxMemory; list again"
            )
            watchers.forget_all(reason, clock.now())
        self.dropped.discard(namespace)

    def _adopt(self, feed: MemberFeed, host: Informer) -> None:
        self.hosts[namespace := feed.scope.selector.namespace] = host
        self.stand_ins.pop(namespace, None)
        self._end_drop(namespace)
        self._unfenced_at = None
        self.state.objects.by_key.update(feed.last_seen)  # These are the new informer's copies.
        if feed.wire_format != self.wire_format and not (self.scope.metadata_only and self.wire_format):
            self.wire_format = feed.wire_format
            if self.state.watchers:  # They would render its objects wrongly. Their clients resume.
                self.state.watchers.end_all()

    def _apply(self, update: Update) -> Iterable[None]:
        key, old, new, version, cause = update
        namespace, now = key.partition("/")[0], clock.now()
        if version > self._newest.get(namespace, 0) and (new or cause is Cause.EVENT):
            self._newest[namespace] = version
        if old and new and cause is Cause.RECOVERY and new.version < old.version:
            self._was_rewound = True
        if old and (new is None or new.uid != old.uid):
            self.state.remove(old, version if new is None else old.version, now)
        if new:
            self.state.put(new, now)
        return ()
