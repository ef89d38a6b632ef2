"""All the queues that the configuration names, and their electors."""

import asyncio
import socket
import uuid

from cachesvc import metrics
from cachesvc.config.queues import LeaseName, QueueConfig
from cachesvc.config.schema import Config
from cachesvc.informers.cache import Cache
from cachesvc.queues.claims import Claim
from cachesvc.queues.collector import QueueCollector
from cachesvc.queues.elector import Elector
from cachesvc.queues.lease import LeaseClient
from cachesvc.queues.queue import Queue
from cachesvc.upstream.client import Upstream
from cachesvc.upstream.discovery import Discovery

_POLL = 0.01


class UnclaimedWrites:
    """Counts them. At shutdown it joins each elector, so that the next leader finds them done."""

    wants_lease = False

    def __init__(self) -> None:
        self._in_flight = 0

    def __enter__(self) -> None:
        self._in_flight += 1

    def __exit__(self, *_: object) -> None:
        self._in_flight -= 1

    @property
    def has_writes_in_flight(self) -> bool:
        return self._in_flight > 0

    def review(self) -> None:
        pass


class Queues:
    def __init__(self, cache: Cache, upstream: Upstream) -> None:
        self.by_name: dict[str, Queue] = {}
        self.is_shutting_down = False
        self.unclaimed_writes = UnclaimedWrites()
        self._cache = cache
        self._upstream = upstream
        self._identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self._by_claim_prefix: dict[str, Queue] = {}
        # Stopped, with claimed writes still in flight.
        self._retiring: set[Queue] = set()
        self._electors: dict[LeaseName, Elector] = {}
        self._tasks = asyncio.TaskGroup()
        metrics.REGISTRY.register(QueueCollector(lambda: map(Queue.status, self.by_name.values())))

    async def run(self) -> None:
        async with self._tasks:
            self.configure(self._cache.config)
            await asyncio.Event().wait()

    def configure(self, config: Config) -> None:
        """Leaves the queues that have not changed alone."""
        if not self.is_shutting_down:
            self._replace(config.queues)

    async def shut_down(self) -> None:
        """Ends every claim, and releases each Lease once the writes in flight are over."""
        self.is_shutting_down = True
        electors = list(self._electors.values())
        for elector in electors:
            elector.members.append(self.unclaimed_writes)
        self._replace([])
        while electors and self.unclaimed_writes.has_writes_in_flight:
            await asyncio.sleep(_POLL)
        for elector in electors:
            elector.members.remove(self.unclaimed_writes)
        while self._electors:
            await asyncio.sleep(_POLL)

    def find_claim(self, claim_id: str) -> tuple[Queue, Claim] | None:
        """None unless it is open."""
        queue = self._by_claim_prefix.get(claim_id.partition("-")[0])
        claim = queue.find_claim(claim_id) if queue else None
        return (queue, claim) if queue and claim else None

    def _replace(self, configs: list[QueueConfig]) -> None:
        kept = {name: queue for name, queue in self.by_name.items() if queue.config in configs}
        for name in self.by_name.keys() - kept.keys():
            self.by_name[name].stop()
            self._retiring.add(self.by_name[name])
            self._tasks.create_task(self._retire(self.by_name[name]))
        self.by_name = {each.name: kept.get(each.name) or self._create(each) for each in configs}
        self._by_claim_prefix = {queue.claims.prefix: queue for queue in self.by_name.values()}
        self._start_all()

    def _create(self, config: QueueConfig) -> Queue:
        elector = self._elector(config.lease) if config.lease else None
        queue = Queue(config, self._cache, Discovery(self._upstream), elector, self._tasks)
        if elector:
            elector.members.append(queue)
        return queue

    def _start_all(self) -> None:
        """A changed queue waits for the writes of its former self, whose keys it would hand out."""
        for name in self.by_name.keys() - {queue.config.name for queue in self._retiring}:
            self.by_name[name].start()

    async def _retire(self, queue: Queue) -> None:
        while queue.has_writes_in_flight:
            await asyncio.sleep(_POLL)
        self._retiring.remove(queue)
        if queue.elector:
            queue.elector.members.remove(queue)
        self._start_all()

    def _elector(self, lease: LeaseName) -> Elector:
        name = lease.within(self._upstream.credentials.namespace)
        if name not in self._electors:
            client = LeaseClient(self._upstream, name)
            self._electors[name] = Elector(client, self._identity, self._cache.catch_up_with_cluster)
            self._tasks.create_task(self._elect(name))
        return self._electors[name]

    async def _elect(self, name: LeaseName) -> None:
        await self._electors[name].run()
        del self._electors[name]
