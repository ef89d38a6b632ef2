"""The admin routes that say how the cache is used, and whether it is right."""

from collections import Counter
from datetime import UTC, datetime
from typing import Literal, Self

from fastapi import APIRouter, Response
from pydantic import Field

from cachesvc import metrics
from cachesvc.bodies import Body, OfResource, resource_fields
from cachesvc.informers.cache import Cache, Verification
from cachesvc.kube import Reason, Resource, Verb
from cachesvc.memory import BUDGET, resident_bytes
from cachesvc.server.admin.application import listed, v1_router
from cachesvc.server.admin.scrape import client_bytes
from cachesvc.server.stats import RECENT_SECONDS, ReadKey, ReadStats, Watcher
from cachesvc.server.stats.misses import Seen

_Result = Literal["match", "mismatch", "unchecked"]


class MissView(OfResource):
    path: str
    verb: Verb
    namespace: str
    label_selector: str
    field_selector: str
    user_agent: str
    reason: Reason
    watched: bool = Field(description="It names no resourceVersion, and its program watches the resource.")
    count: int
    last_seen: datetime

    @classmethod
    def of(cls, seen: Seen, **more: object) -> Self:
        when, named = datetime.fromtimestamp(int(seen.last_seen), UTC), resource_fields(seen.latest.resource)
        return cls.model_validate(
            seen.latest._asdict() | named | {"count": seen.count, "last_seen": when} | more
        )


class MissGroup(MissView):
    """All reads of one resource with one reason. The path, selectors and sender are the latest read's."""

    result: Literal["miss", "bypass"]
    namespaces: list[str] = Field(description="Those that were read. Empty for all, or more than ten.")


class MissList(Body):
    items: list[MissView]
    by_resource: list[MissGroup]


class ReadCounts(Body):
    hit: int
    miss: int
    bypass: int
    forwarded: int = Field(description="The misses and bypasses that were sent to the apiserver.")


class ResourceReads(ReadCounts, OfResource):
    pass


class RecentReads(ReadCounts):
    window_seconds: int
    items: list[ResourceReads]


class ReasonCount(OfResource):
    reason: Reason
    count: int


class MemoryView(Body):
    process_bytes: int
    limit_bytes: int | None = Field(description="maxMemory.")
    client_bytes: int = Field(description="Estimated memory held for clients.")


class SummaryView(ReadCounts):
    client_requests: int = Field(description="The reads and writes that clients sent for the apiserver.")
    upstream_requests: int = Field(description="Those that the apiserver got, the sidecar's own included.")
    upstream_requests_by_purpose: dict[str, int] = Field(description="The largest share first.")
    unchanged_writes: int = Field(description="Those that `unchangedWrites: skip` would have answered.")
    namespace: str = Field(description="The default one of the sidecar's kubeconfig or service account.")
    watched: int = Field(description="The bypasses whose program watches what they read.")
    writes: int = Field(description="Those that need allowWrites, whether or not they were refused.")
    first_write: str
    allow_writes: bool
    queues: int = Field(description="How many are configured.")
    items: list[ReasonCount] = Field(description="The misses, most frequent first.")
    by_resource: list[ResourceReads]
    forwarded_watches: int = Field(description="Open watches that the apiserver serves.")
    memory: MemoryView


class WatcherView(Body):
    path: str
    label_selector: str
    field_selector: str
    user_agent: str
    cached: bool
    reason: Reason | None = Field(description="Why it is forwarded.")
    resource_version: str = Field(description="How far it has been sent. Empty if that is not known.")

    @classmethod
    def of(cls, watcher: Watcher) -> Self:
        version = watcher.position() if watcher.position else watcher.version
        reason = watcher.forwarded_for
        return cls(**vars(watcher), cached=not reason, reason=reason, resource_version=str(version or ""))


class WatcherList(Body):
    items: list[WatcherView]


class MismatchView(Body):
    key: str = Field(description="namespace/name, or the name alone.")
    cause: str


class VerificationView(Body):
    id: str
    scope: str
    result: _Result
    resource_version: str
    mismatches: list[MismatchView]
    changed_bodies: list[str] = Field(
        description="Keys that had the right uid and version, and another body."
    )
    error: str | None = Field(description="Why it is unchecked.")

    @classmethod
    def of(cls, found: Verification) -> Self:
        named = {
            "id": found.scope.id,
            "scope": str(found.scope),
            "resource_version": str(found.version or ""),
        }
        return cls.model_validate(vars(found) | named | {"result": found.result}, from_attributes=True)


class VerificationList(Body):
    result: _Result = Field(description="match only if there are informers, and all of them match.")
    items: list[VerificationView]


def diagnosis_routes(cache: Cache, stats: ReadStats, namespace: str) -> APIRouter:
    router = v1_router()

    @router.get("/misses")
    async def list_misses() -> MissList:
        """The most frequent misses that were seen in the last hour; and, with bypasses, by resource."""
        groups = [
            MissGroup.of(
                each,
                result=each.latest.reason.result,
                namespaces=[] if "" in each.namespaces else sorted(each.namespaces),
            )
            for each in stats.misses.by_resource.top()
        ]
        return MissList(items=list(map(MissView.of, stats.misses.by_read.top())), by_resource=groups)

    @router.get("/reads")
    async def count_recent_reads() -> RecentReads:
        """The reads of the last five minutes, in all and by resource."""
        total, by_resource = _counted(stats.recent())
        return RecentReads(**total, window_seconds=RECENT_SECONDS, items=by_resource)

    @router.get("/summary")
    async def summarize() -> SummaryView:
        """The reads and writes since the start, and the memory now."""
        reads, misses = stats.totals(), Counter[tuple[Resource, Reason]]()
        for each, count in reads.items():
            if each.reason.result == "miss":
                misses[each.resource, each.reason] += count
        total, by_resource = _counted(reads)
        upstream = +Counter(metrics.UPSTREAM_REQUESTS.delivered)
        return SummaryView(
            **total,
            client_requests=reads.total() + stats.other_requests,
            upstream_requests=upstream.total(),
            upstream_requests_by_purpose=dict(upstream.most_common()),
            unchanged_writes=stats.traffic.unchanged_writes.total(),
            namespace=namespace,
            watched=stats.watched_reads,
            writes=stats.traffic.writes,
            first_write=stats.traffic.first_write,
            allow_writes=cache.config.allow_writes,
            queues=len(cache.config.queues),
            items=[
                ReasonCount(**resource_fields(resource), reason=reason, count=count)
                for (resource, reason), count in misses.most_common()
            ],
            by_resource=by_resource,
            forwarded_watches=sum(each.forwarded_for is not None for each in stats.watchers),
            memory=MemoryView(
                process_bytes=resident_bytes(),
                limit_bytes=BUDGET.limit,
                client_bytes=sum(client_bytes().values()),
            ),
        )

    @router.get("/watchers", response_model=WatcherList)
    async def list_watchers() -> Response:
        """Every open watch, oldest first."""
        return await listed(map(WatcherView.of, list(stats.watchers)))

    @router.post("/verify", response_model=VerificationList)
    async def verify() -> Response:
        """Compares each informer with the apiserver, and repairs those that differ."""
        found = await cache.verify()
        results = {each.result for each in found}
        result = "mismatch" if "mismatch" in results else "match" if results == {"match"} else "unchecked"
        return await listed(map(VerificationView.of, found), result=result)

    return router


def _counted(reads: Counter[ReadKey]) -> tuple[dict[str, int], list[ResourceReads]]:
    """In all, and by resource."""
    total = dict.fromkeys(ReadCounts.model_fields, 0)
    by_resource = {resource: total.copy() for resource in sorted({each.resource for each in reads})}
    for each, count in reads.items():
        for counts in (total, by_resource[each.resource]):
            counts[each.reason.result] += count
            counts["forwarded"] += count * each.is_forwarded
    items = [
        ResourceReads.model_validate(resource_fields(resource) | counts)
        for resource, counts in by_resource.items()
    ]
    return total, items
