"""The work on a loaded store that runs beside its watch."""

import asyncio
import logging
from collections.abc import Callable

from cachesvc import clock
from cachesvc.informers.informer import Informer, RewoundError
from cachesvc.informers.reflector.load import load_pages
from cachesvc.informers.reflector.resolver import Resolver
from cachesvc.kube.objects import FieldExtractor, MalformedError
from cachesvc.upstream.errors import UpstreamError

log = logging.getLogger(__name__)

# No event may come to end a global fence, and the lookup of an unknown outcome may always fail.
_GLOBAL_FENCE_TIMEOUT = 3.0
_LOOKUP_FAILURE_TIMEOUT = 20.0
_CALM_SECONDS = 60.0


class Reindexing:
    """Applies new indexes and dictionaries to stored objects. A load shares them, so it stops this."""

    def __init__(self, informer: Informer) -> None:
        self._informer = informer
        self._done_for: tuple[FieldExtractor, int] | None = None
        self._task: asyncio.Task[None] | None = None

    def keep_up(self) -> None:
        schema, contents = self._informer.schema, self._informer.contents
        extractor = self._informer.fields.extractor
        if schema and contents and (extractor, schema.intake.packer.generation) != self._done_for:
            self.stop()
            self._done_for = (extractor, schema.intake.packer.generation)
            steps = contents.store.reindex(extractor, schema.intake.packer)
            self._task = asyncio.create_task(clock.run_in_turns(steps))

    def stop(self) -> None:
        self._done_for = None
        if self._task:
            self._task.cancel()


class StuckFences:
    """Lists again for the fences that nothing else will end."""

    def __init__(self, informer: Informer, resolver: Resolver, reload: Callable[[], None]) -> None:
        """`reload` closes the watch and loads anew."""
        self._informer = informer
        self._resolver = resolver
        self._reload = reload
        self._global_since: float | None = None
        self._task: asyncio.Task[None] | None = None
        # A server whose responses always differ from its events must not be listed without end.
        self._bodies_backoff = clock.Backoff(first=1.0, longest=300.0)
        self._next_for_bodies = 0.0

    @property
    def is_listing(self) -> bool:
        return self._task is not None and not self._task.done()

    def check(self, now: float) -> None:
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
            self._task = asyncio.create_task(self._list(replacing_watch=self._informer.is_custom))
        elif global_stays or unknown_stays:
            self.list_behind_watch()

    def list_behind_watch(self) -> None:
        self._global_since = self._resolver.failing_since = None
        self._task = asyncio.create_task(self._list(replacing_watch=False))

    def stop(self) -> None:
        self._global_since = None
        if self._task:
            self._task.cancel()

    async def _list(self, replacing_watch: bool) -> None:
        """The watch is not closed while a new one would be refused."""
        informer, began = self._informer, clock.now()
        try:
            if replacing_watch:
                await self._resolver.listwatch.probe()
                self._reload()
                return
            store, version = await load_pages(informer, self._resolver.listwatch)
            if informer.contents and version >= informer.contents.history.floor:
                informer.replace(store, version, began, behind_watch=True)
        except RewoundError:
            self._reload()
        except (UpstreamError, MalformedError) as error:
            self._resolver.note_failure(error)
