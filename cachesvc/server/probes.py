"""The probes and /metrics, which both listeners serve."""

import asyncio
from collections.abc import Iterator

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.exceptions import HTTPException

from cachesvc import clock, metrics
from cachesvc.informers.informer import State
from cachesvc.informers.readiness import Readiness
from cachesvc.informers.registry import Registry, Source
from cachesvc.kube.status import Status
from cachesvc.server.ledger import Ledger

_LABELS = ["id", "group", "version", "resource", "namespace"]
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


def status_response(status: Status, headers: dict[str, str] | None = None) -> Response:
    return Response(status.encode() + b"\n", status.code, headers, "application/json")


def app_of(*routers: APIRouter, openapi_url: str | None = None) -> FastAPI:
    """Its errors are `Status` objects, like all others."""
    app = FastAPI(title="cachesvc", version="v1", openapi_url=openapi_url, docs_url=None, redoc_url=None)
    app.router.redirect_slashes = False
    for router in routers:
        app.include_router(router)

    @app.exception_handler(HTTPException)
    async def http_error(_: Request, error: HTTPException) -> Response:
        return status_response(Status(error.status_code, error.detail), dict(error.headers or {}))

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(_: Request, error: RequestValidationError) -> Response:
        return status_response(
            Status(400, "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()))
        )

    return app


def probe_routes(registry: Registry, readiness: Readiness, ledger: Ledger) -> APIRouter:
    router = APIRouter(default_response_class=PlainTextResponse, include_in_schema=False)
    metrics.REGISTRY.register(_InformerCollector(registry, readiness))

    @router.api_route("/livez", methods=["GET", "HEAD"])
    @router.api_route("/healthz", methods=["GET", "HEAD"])
    async def live() -> str:
        return "ok"

    @router.api_route("/readyz", methods=["GET", "HEAD"])
    async def ready() -> Response:
        is_ready = readiness.is_ready()
        lines = ["ok" if is_ready else "not ready", *readiness.troubles()]
        return PlainTextResponse("\n".join(lines), 200 if is_ready else 503)

    @router.get("/metrics")
    async def scrape() -> Response:
        configured = (
            e for e in registry.entries.values() if any(want.source is Source.FILE for want in e.wants)
        )
        ledger.prime({entry.scope.resource for entry in configured if entry.informer.info})
        return Response(generate_latest(metrics.REGISTRY), media_type=_TEXT_FORMAT)

    return router


class _InformerCollector(Collector):
    """Reads the informers at scrape time, so that a removed one leaves no series behind."""

    def __init__(self, registry: Registry, readiness: Readiness) -> None:
        self._registry = registry
        self._readiness = readiness

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("cachesvc_ready", "1 once /readyz answers 200.", self._readiness.is_ready())
        yield GaugeMetricFamily("cachesvc_tasks", "Tasks on the event loop.", len(asyncio.all_tasks()))
        entries, now = list(self._registry.entries.values()), clock.now()
        labels = {e.scope.id: [e.scope.id, *e.scope.resource, e.scope.selector.namespace] for e in entries}

        states = GaugeMetricFamily(
            "cachesvc_informer_state", "1 for its current state.", labels=[*_LABELS, "state"]
        )
        for entry in entries:
            for state in State:
                states.add_metric([*labels[entry.scope.id], state], entry.informer.state is state)
        yield states

        required = GaugeMetricFamily(
            "cachesvc_informer_required", "1 if readiness waits for it.", labels=_LABELS
        )
        for entry in entries:
            required.add_metric(labels[entry.scope.id], entry.is_required)
        yield required

        running = [entry.informer for entry in entries if not entry.is_shared]
        columns: list[tuple[str, str, list[float]]] = [
            ("objects", "Objects in its store.", [len(each.store.objects) for each in running]),
            ("bytes", "Estimated memory of its store.", [each.store.bytes for each in running]),
            (
                "history_bytes",
                "Estimated memory of its history.",
                [each.feed.history.bytes for each in running],
            ),
            (
                "age_seconds",
                "Time since it heard from the apiserver.",
                [now - each.heard_at for each in running],
            ),
            ("watchers", "Client watches that it serves.", [each.watchers for each in running]),
            ("fences", "Observations that it has yet to reach.", [len(each.fences) for each in running]),
            (
                "snapshots",
                "Lists that clients may still be paging.",
                [len(each.snapshots) for each in running],
            ),
            ("events_total", "Events from the apiserver.", [each.events for each in running]),
            ("relists_total", "Loads after its first.", [each.relists for each in running]),
            (
                "dropped_watchers_total",
                "Watchers cut for falling behind.",
                [each.feed.dropped for each in running],
            ),
        ]
        for name, description, values in columns:
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"cachesvc_informer_{name}", description, labels=_LABELS)
            for informer, value in zip(running, values, strict=True):
                family.add_metric(labels[informer.scope.id], value)
            yield family
