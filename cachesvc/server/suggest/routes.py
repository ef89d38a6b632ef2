"""The admin routes behind `suggest` and `run`."""

import asyncio
from collections import Counter
from typing import Any

from fastapi import APIRouter, HTTPException
from pydantic import Field

from cachesvc.informers.cache import Cache
from cachesvc.kube import MalformedError, Reason
from cachesvc.server.admin.views import StatusView, View
from cachesvc.server.stats import ReadStats
from cachesvc.server.suggest.inquiry import Inquiry
from cachesvc.server.suggest.plan import one_line
from cachesvc.upstream.client import Upstream
from cachesvc.upstream.errors import UpstreamError

_TIMEOUT = 50.0
_ERRORS: dict[int | str, dict[str, Any]] = {503: {"model": StatusView}}


class OfResource(View):
    group: str
    version: str
    resource: str


class AdviceView(OfResource):
    entries: list[str] = Field(description="For under `resources`, each as one line of YAML.")
    left_out: list[str] = Field(description="The reads that they do not cover, and why.")


class SuggestionView(View):
    config: str = Field(description="A whole config file, with comments.")
    items: list[AdviceView]


class ReasonCount(OfResource):
    reason: Reason
    count: int


class SummaryView(View):
    namespace: str = Field(description="The default one of the sidecar's kubeconfig or service account.")
    hit: int
    miss: int
    bypass: int
    watched: int = Field(description="The bypasses whose program watches what they read.")
    writes: int = Field(description="Those that need allowWrites, whether or not they were refused.")
    first_write: str
    allow_writes: bool
    queues: int = Field(description="How many are configured.")
    items: list[ReasonCount] = Field(description="The misses, most frequent first.")


def suggestion_routes(cache: Cache, stats: ReadStats, upstream: Upstream) -> APIRouter:
    router = APIRouter(prefix="/cachesvc/v1")
    # Each makes many requests to the apiserver.
    one_at_a_time = asyncio.Lock()

    @router.get("/suggestion", responses=_ERRORS)
    async def suggest_config() -> SuggestionView:
        """The narrowest config that makes the reads since the start hit."""
        try:
            async with asyncio.timeout(_TIMEOUT), one_at_a_time:
                suggestion = await Inquiry(upstream).suggest(stats.traffic, cache)
        except (UpstreamError, MalformedError, TimeoutError) as error:
            cause = str(error) or f"it took more than {_TIMEOUT:.0f} s"
            raise HTTPException(503, f"cannot ask the apiserver what may be cached: {cause}") from None
        items = [
            AdviceView(
                group=each.resource.group,
                version=each.resource.version,
                resource=each.resource.plural,
                entries=[one_line(entry.keys) for entry in each.entries],
                left_out=each.left_out,
            )
            for each in suggestion.advice
        ]
        return SuggestionView(config=suggestion.as_yaml(), items=items)

    @router.get("/summary")
    async def summarize() -> SummaryView:
        """The reads and writes since the start."""
        results: Counter[str] = Counter()
        misses = []
        for ((group, version, plural), reason), count in stats.totals().most_common():
            results[reason.result] += count
            if reason.result == "miss":
                misses.append(
                    ReasonCount(group=group, version=version, resource=plural, reason=reason, count=count)
                )
        return SummaryView(
            namespace=upstream.credentials.namespace,
            hit=results["hit"],
            miss=results["miss"],
            bypass=results["bypass"],
            watched=stats.watched_reads,
            writes=stats.traffic.writes,
            first_write=stats.traffic.first_write,
            allow_writes=cache.config.allow_writes,
            queues=len(cache.config.queues),
            items=misses,
        )

    return router
