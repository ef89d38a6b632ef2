"""The admin routes that say how the cache is used, and whether it is right."""

from collections import Counter
from datetime import UTC, datetime
from typing import Literal, Self

from fastapi import APIRouter
from pydantic import Field

from cachesvc.informers.cache import Cache, Verification
from cachesvc.kube import Reason, Resource, Verb
from cachesvc.server.admin.views import View
from cachesvc.server.stats import RECENT_SECONDS, ReadStats, Watcher
from cachesvc.server.stats.misses import Seen

_Result = Literal["match", "mismatch", "unchecked"]


class MissView(View):
    path: str
    verb: Verb
    group: str
    version: str
    resource: str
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
        when = {"count": seen.count, "last_seen": datetime.fromtimestamp(int(seen.last_seen), UTC)}
        return cls.model_validate(seen.latest._asdict() | _named(seen.latest.resource) | when | more)


class MissGroup(MissView):
    """All reads of one resource with one reason. The path, selectors and sender are the latest read's."""

    result: Literal["miss", "bypass"]
    namespaces: list[str] = Field(description="Those that were read. Empty for all, or more than ten.")


class MissList(View):
    items: list[MissView]
    by_resource: list[MissGroup]


class ReadCounts(View):
    hit: int
    miss: int
    bypass: int
    forwarded: int = Field(description="The misses and bypasses that were sent to the apiserver.")


class ResourceReads(ReadCounts):
    group: str
    version: str
    resource: str


class RecentReads(ReadCounts):
    window_seconds: int
    items: list[ResourceReads]


class WatcherView(View):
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
        return cls.model_validate(
            vars(watcher) | {"cached": not reason, "reason": reason, "resource_version": str(version or "")}
        )


class WatcherList(View):
    items: list[WatcherView]


class MismatchView(View):
    key: str = Field(description="namespace/name, or the name alone.")
    cause: str


class VerificationView(View):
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
        return cls(
            id=found.scope.id,
            scope=str(found.scope),
            result=found.result,
            resource_version=str(found.version or ""),
            mismatches=[MismatchView(key=each.key, cause=each.cause) for each in found.mismatches],
            changed_bodies=found.changed_bodies,
            error=found.error,
        )


class VerificationList(View):
    result: _Result = Field(description="match only if there are informers, and all of them match.")
    items: list[VerificationView]


def diagnosis_routes(cache: Cache, stats: ReadStats) -> APIRouter:
    router = APIRouter()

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
        total: Counter[str] = Counter()
        by_resource: dict[Resource, Counter[str]] = {}
        for kind, count in stats.recent().items():
            for counts in (total, by_resource.setdefault(kind.resource, Counter())):
                counts.update({kind.result: count, "forwarded": count * kind.is_forwarded})
        items = [_named(resource) | _all_counts(counts) for resource, counts in sorted(by_resource.items())]
        return RecentReads.model_validate(
            _all_counts(total) | {"window_seconds": RECENT_SECONDS, "items": items}
        )

    @router.get("/watchers")
    async def list_watchers() -> WatcherList:
        """Every open watch, oldest first."""
        return WatcherList(items=list(map(WatcherView.of, stats.watchers)))

    @router.post("/verify")
    async def verify() -> VerificationList:
        """Compares each informer with the apiserver, and repairs those that differ."""
        items = list(map(VerificationView.of, await cache.verify()))
        results = {each.result for each in items}
        if "mismatch" in results:
            return VerificationList(result="mismatch", items=items)
        return VerificationList(result="match" if results == {"match"} else "unchecked", items=items)

    return router


def _named(resource: Resource) -> dict[str, object]:
    return {"group": resource.group, "version": resource.version, "resource": resource.plural}


def _all_counts(counts: Counter[str]) -> dict[str, object]:
    return {name: counts[name] for name in ReadCounts.model_fields}
