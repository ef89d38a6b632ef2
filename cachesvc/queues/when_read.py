"""A `whenRead` source: whatever a worker reads of it under a claim becomes a trigger for that key.

A read is registered before it is answered, so every later event finds it. No answer may then be older than
an event that has passed, which fences see to. And a relist may skip a state that a forwarded read has shown,
so it runs every reader again. Only a read that asks for the past is older, and it counts as a change.
"""

from collections.abc import Callable, Iterable, Iterator
from weakref import WeakKeyDictionary, ref

from cachesvc.config.queues import WatchConfig
from cachesvc.informers.cache import Feeds, MemberFeed
from cachesvc.kube import Resource, Selector
from cachesvc.kube.fields import NAME, OWNER, is_selectable
from cachesvc.kube.paths import object_key
from cachesvc.kube.request import GET, WATCH, Read
from cachesvc.queues.targets import Interest, Interests

# Past this many different reads, a key follows everything.
MOST_READS = 1000
_EVERYTHING = Selector()


class ReadSource:
    def __init__(
        self, config: WatchConfig, feeds: Feeds, rerun: Callable[[Iterable[str]], Iterable[None]]
    ) -> None:
        self.followed = Interests()
        self.feeds = feeds
        # By key: the part of what it follows that was read under its open claim.
        self._open: dict[str, set[Interest]] = {}
        self._indexes = {OWNER, *config.indexes}
        self._rerun = rerun
        # What each member's unbroken run of events comes from.
        self._loads: WeakKeyDictionary[MemberFeed, object] = WeakKeyDictionary()
        feeds.after_catch_up = self._after_catch_up

    def follow(self, key: str, read: Read) -> bool:
        """True if the key must run again, as its answer may lack a change that has triggered nothing."""
        target = read.target
        if target.resource.group_resource != self.feeds.resource.group_resource:
            return False
        interest: Interest
        if read.verb is GET:
            interest = object_key(target.namespace, target.name)
        else:
            # Without a term that it cannot check, it matches more, and never less.
            terms = tuple(
                each for each in read.selector.fields if self._can_check(each.path, target.resource)
            )
            interest = Selector(target.namespace, read.selector.labels, terms)
        is_new = interest not in self.followed.of(key) and _EVERYTHING not in self.followed.of(key)
        if len(opened := self._open.setdefault(key, set())) >= MOST_READS and interest not in opened:
            interest = _EVERYTHING
        opened.add(interest)
        self.followed.add(key, interest)
        # Only once, or a worker that always reads one version would never rest.
        return is_new and _may_show_past(read)

    def keeps(self, key: str, interest: Interest) -> bool:
        """True if it will still trigger the key after its open claim."""
        return interest in self._open.get(key, ())

    def settle(self, key: str, has_succeeded: bool) -> None:
        """At the end of a claim. One that failed may have stopped before it read all that matters."""
        opened = self._open.pop(key, set())
        kept = opened if has_succeeded else self.followed.of(key)
        self.followed.replace(key, kept if len(kept) <= MOST_READS else {_EVERYTHING})

    def forget(self, *keys: str) -> None:
        for key in keys:
            self._open.pop(key, None)
            self.followed.replace(key, set())

    def covers(self, interest: Interest) -> bool:
        """False if it reaches outside the source's scope, where a change triggers nothing."""
        namespace, schema = _namespace_of(interest), self.feeds.schema
        scope, members = self.feeds.selector_in(namespace), self.feeds.members_for(namespace) or ()
        spans_all = not namespace and schema and schema.namespaced
        if scope is None or (spans_all and any(each.scope.selector.namespace for each in members)):
            return False
        if isinstance(interest, Selector):
            return scope._replace(namespace=namespace).covers(interest)
        is_by_name = not (scope.labels or any(each.path != NAME for each in scope.fields))
        return (is_by_name and scope.may_match_key(interest)) or self.feeds.last_told(interest) is not None

    def _after_catch_up(self, member: MemberFeed) -> Iterator[None]:
        if not (member.subscription and (informer := member.informer)):
            return
        load = (ref(member.subscription), ref(informer), informer.counts.loads)
        if self._loads.get(member) != load:
            self._loads[member] = load
            member.fence_all()
            namespace, readers = member.scope.selector.namespace, set()
            for interest, keys in self.followed.keys.items():
                if not namespace or _namespace_of(interest) in (namespace, ""):
                    readers |= keys
            yield from self._rerun(readers)

    def _can_check(self, path: str, resource: Resource) -> bool:
        scope = self.feeds.scope
        is_known = path in self._indexes or is_selectable(resource, path)
        return is_known and (
            path.startswith("metadata.") or (resource == scope.resource and not scope.metadata_only)
        )


def _may_show_past(read: Read) -> bool:
    """An exact version, a later page, or a watch's start. A minimum version is answered behind the fences."""
    return read.query.version is not None if read.verb is WATCH else not read.takes_any_newer_version


def _namespace_of(interest: Interest) -> str:
    return interest.rpartition("/")[0] if isinstance(interest, str) else interest.namespace
