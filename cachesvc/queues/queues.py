"""All the queues that the configuration names, and their electors."""

import asyncio
import socket
import uuid
from collections.abc import Callable
from functools import partial

from cachesvc import clock, metrics
from cachesvc.config.queues import LeaseName, QueueConfig
from cachesvc.config.schema import Config
from cachesvc.informers.cache import Cache
from cachesvc.kube.request import Read
from cachesvc.queues.claims import Claim
from cachesvc.queues.elector import Elector
from cachesvc.queues.lease import LeaseClient
from cachesvc.queues.queue import Queue
from cachesvc.queues.stats import QueueCollector
from cachesvc.upstream.client import Upstream


class UnclaimedWrites:
    """Counts them. At shutdown each Lease is kept for them, so that the next leader finds them done."""

    def __init__(self, on_end: Callable[[], None]) -> None:
        self._in_flight = 0
        self._on_end = on_end

    def __enter__(self) -> None:
        self._in_flight += 1

    def __exit__(self, *_: object) -> None:
        self._in_flight -= 1
        self._on_end()

    @property
    def has_writes_in_flight(self) -> bool:
        return self._in_flight > 0


class Queues:
    def __init__(self, cache: Cache, upstream: Upstream) -> None:
        self.by_name: dict[str, Queue] = {}
        self.is_shutting_down = False
        self.unclaimed_writes = UnclaimedWrites(self._note_unclaimed_write)
        self._cache = cache
        self._upstream = upstream
        self._identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self._by_claim_prefix: dict[str, Queue] = {}
        # Stopped, with claimed writes still in flight.
        self._retiring: set[Queue] = set()
        self._electors: dict[LeaseName, Elector] = {}
        self._elections: set[asyncio.Task[None]] = set()
        self._tasks = asyncio.TaskGroup()
        metrics.REGISTRY.register(QueueCollector(lambda: self.by_name.values()))

    async def run(self) -> None:
        async with self._tasks:
            self.configure(self._cache.config)
            await asyncio.Event().wait()

    def configure(self, config: Config) -> None:
        """A queue keeps its keys and claims, unless it is now for another resource."""
        if not self.is_shutting_down:
            self._replace(config.queues)

    async def shut_down(self) -> None:
        """Ends every claim, and releases each Lease once the writes in flight are over."""
        self.is_shutting_down = True
        for elector in self._electors.values():
            elector.writers.add(self.unclaimed_writes)
        self._replace([])
        if self._elections:
            await asyncio.wait(self._elections)

    def describe_absence(self, name: str) -> str:
        known = ", ".join(self.by_name) or "none; add one under `queues` in the config file"
        return f"there is no queue named {name[:100]!r}; the sidecar has {known}"

    def find_claim(self, claim_id: str) -> tuple[Queue, Claim] | None:
        """None unless it is open."""
        queue = self._by_claim_prefix.get(claim_id.partition("-")[0])
        claim = queue.find_claim(claim_id) if queue else None
        return (queue, claim) if queue and claim else None

    def follow(self, claim_ids: list[str], read: Read) -> None:
        """Before the read is answered."""
        for queue, claim in filter(None, map(self.find_claim, claim_ids)):
            queue.triggers.follow(claim.key, read)

    def _replace(self, configs: list[QueueConfig]) -> None:
        before, self.by_name = self.by_name, {}
        former = list(before.values())
        for config in configs:
            if config.name in before and before[config.name].can_become(config):
                (queue := before.pop(config.name)).reconfigure(config)
            else:
                queue = Queue(config, self._cache, self._tasks)
            self.by_name[config.name] = queue
            self._enrol(queue, self._elector(config.lease) if config.lease else None)
            if queue.elector:
                queue.elector.client.seconds = config.lease_duration
        for queue in before.values():
            queue.stop()
            self._enrol(queue, None)
            self._retiring.add(queue)
        self._by_claim_prefix = {queue.claims.prefix: queue for queue in self.by_name.values()}
        for queue in former:
            self._let_go(queue)
        self._start_all()

    def _enrol(self, queue: Queue, elector: Elector | None) -> None:
        if elector is queue.elector:
            return
        if former := queue.elector:
            former.members.remove(queue)
            former.writers.add(queue)
        if elector:
            elector.members.append(queue)
        queue.set_elector(elector)

    def _let_go(self, queue: Queue) -> None:
        """After a reload. Its former Leases, and a new queue of its name, wait for its writes."""
        if queue.has_writes_in_flight:
            queue.claims.on_writes_over = partial(self._let_go, queue)
        else:
            queue.claims.on_writes_over = lambda: None
            self._retiring.discard(queue)
            for elector in self._electors.values():
                elector.writers.discard(queue)
            self._start_all()
        for elector in self._electors.values():
            elector.reconsider()

    def _note_unclaimed_write(self) -> None:
        for elector in self._electors.values() if self.is_shutting_down else ():
            elector.reconsider()

    def _start_all(self) -> None:
        """A former queue of the same name may still be writing for the same keys."""
        for name in self.by_name.keys() - {queue.name for queue in self._retiring}:
            self.by_name[name].start()

    def _elector(self, lease: LeaseName) -> Elector:
        name = lease.within(self._upstream.credentials.namespace)
        if name not in self._electors:
            client = LeaseClient(self._upstream, name)
            self._electors[name] = Elector(
                client, self._identity, self._cache.catch_up_with_cluster, clock.now
            )
            self._elections.add(election := self._tasks.create_task(self._elect(name)))
            election.add_done_callback(self._elections.discard)
        return self._electors[name]

    async def _elect(self, name: LeaseName) -> None:
        await self._electors[name].run()
        del self._electors[name]
