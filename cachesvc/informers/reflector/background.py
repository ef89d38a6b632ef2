"""What goes on beside an informer's watch: reindexing, lists for stuck fences, and the memory budget."""

import asyncio
import logging
from collections.abc import Callable, Hashable

from cachesvc import clock
from cachesvc.informers.informer import Informer, RewoundError
from cachesvc.informers.reflector.load import load_pages
from cachesvc.informers.reflector.resolver import Resolver
from cachesvc.kube.objects import MalformedError
from cachesvc.memory import BUDGET
from cachesvc.upstream.errors import UpstreamError

log = logging.getLogger(__name__)

# No event may come to end a global fence, and the lookup of an unknown outcome may always fail.
_GLOBAL_FENCE_TIMEOUT = 3.0
_LOOKUP_FAILURE_TIMEOUT = 20.0
_CALM_SECONDS = 60.0


class Background:
    """It runs one task at a time, since a list shares the stored objects that reindexing changes."""

    def __init__(self, informer: Informer, resolver: Resolver, reload: Callable[[], None]) -> None:
        """`reload` closes the watch and loads anew."""
        self._informer = informer
        self._resolver = resolver
        self._reload = reload
        self._task: asyncio.Task[None] | None = None
        # None while the task is a list.
        self._reindexed_for: Hashable = None
        self._global_since: float | None = None
        # A server whose responses always differ from its events must not be listed without end.
        self._bodies_backoff = clock.Backoff(first=1.0, longest=300.0)
        self._next_for_bodies = 0.0

    @property
    def is_listing(self) -> bool:
        return self._reindexed_for is None and self._task is not None and not self._task.done()

    def stop(self) -> None:
        self._global_since = None
        if self._task and self._task.cancel():
            self._task = self._reindexed_for = None

    def reindex_if_needed(self) -> None:
        """Applies new indexes and dictionaries to the stored objects."""
        informer, extractor = self._informer, self._informer.fields.extractor
        if informer.schema and informer.contents and informer.health.may_serve and not self.is_listing:
            packer = informer.schema.intake.packer
            if (wanted := (informer.counts.loads, extractor, packer.generation)) != self._reindexed_for:
                if self._task:
                    self._task.cancel()
                steps = informer.contents.store.reindex(extractor, packer)
                self._task, self._reindexed_for = asyncio.create_task(clock.run_in_turns(steps)), wanted

    def list_if_stuck(self, now: float) -> None:
        """For the fences that nothing else will end."""
        fences = self._informer.fences
        self._global_since = (self._global_since or now) if fences.known.holds_every_read else None
        global_stays = now - (self._global_since or now) > _GLOBAL_FENCE_TIMEOUT
        unknown_stays = now - (self._resolver.failing_since or now) > _LOOKUP_FAILURE_TIMEOUT
        if not self._resolver.may_ask:
            return
        if fences.bodies and now >= self._next_for_bodies:
            log.info("%s lists again: a response had another body than its event", self._informer.scope)
            if now > self._next_for_bodies + _CALM_SECONDS:
                self._bodies_backoff.reset()
            self._next_for_bodies = now + self._bodies_backoff.next_delay()
            # A custom resource's watch would go on pruning by the old schema.
            self.list_behind_watch(replacing_watch=self._informer.is_custom)
        elif global_stays or unknown_stays:
            self.list_behind_watch()

    def list_behind_watch(self, replacing_watch: bool = False) -> None:
        self.stop()
        self._reindexed_for = self._resolver.failing_since = None
        self._task = asyncio.create_task(self._list(replacing_watch))

    async def _list(self, replacing_watch: bool) -> None:
        """The watch is not closed while a new one would be refused."""
        informer = self._informer
        try:
            if replacing_watch:
                await self._resolver.listwatch.probe()
                self._reload()
                return
            listed = await load_pages(informer, self._resolver.listwatch)
            if informer.contents and listed.version >= informer.contents.history.floor:
                informer.replace(*listed, behind_watch=True)
        except RewoundError:
            self._reload()
        except (UpstreamError, MalformedError) as error:
            self._resolver.note_failure(error)


class Footprint:
    """An informer's store in the memory budget, where it gives way last and whole."""

    def __init__(self, informer: Informer, on_oversized: Callable[[], None]) -> None:
        self._informer = informer
        self._on_oversized = on_oversized
        self._giving_way: asyncio.Handle | None = None
        self._buffers = _Buffers(informer)
        BUDGET.add_store(self)
        BUDGET.add_buffer(self._buffers)

    @property
    def bytes(self) -> int:
        return 0 if self._giving_way else self._informer.store_bytes

    @property
    def is_loading(self) -> bool:
        return self._informer.contents is None

    def give_way(self) -> None:
        # The informer's own task may be the caller, in the middle of an event.
        self._giving_way = self._giving_way or asyncio.get_running_loop().call_soon(self._free)

    def close(self) -> None:
        if self._giving_way:
            self._giving_way.cancel()
        BUDGET.remove(self)
        BUDGET.remove(self._buffers)

    def _free(self) -> None:
        self._giving_way = None
        self._on_oversized()


class _Buffers:
    """Its history and its snapshots, of which the larger gives way."""

    def __init__(self, informer: Informer) -> None:
        self._informer = informer

    @property
    def bytes(self) -> int:
        contents = self._informer.contents
        return contents.history.bytes + contents.snapshots.bytes if contents else 0

    def give_way(self) -> None:
        if (contents := self._informer.contents) and contents.snapshots.bytes > contents.history.bytes:
            contents.snapshots.give_way()
        elif contents:
            contents.broadcaster.evict(clock.now(), most=contents.history.bytes // 2)
