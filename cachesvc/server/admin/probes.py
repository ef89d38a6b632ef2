"""The probes and /metrics, which both listeners serve."""

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from prometheus_client import generate_latest
from starlette.exceptions import HTTPException

from cachesvc import metrics
from cachesvc.informers.cache import Cache, Source
from cachesvc.kube import Status
from cachesvc.server.admin.collector import InformerCollector
from cachesvc.server.http.bodies import BodyRefusedError
from cachesvc.server.read_stats import ReadStats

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

    @app.exception_handler(BodyRefusedError)
    async def body_refused(_: Request, error: BodyRefusedError) -> Response:
        retry_after = error.status.retry_after
        return status_response(error.status, {"Retry-After": str(retry_after)} if retry_after else None)

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(_: Request, error: RequestValidationError) -> Response:
        return status_response(
            Status(400, "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()))
        )

    return app


def probe_routes(cache: Cache, stats: ReadStats) -> APIRouter:
    router = APIRouter(default_response_class=PlainTextResponse, include_in_schema=False)
    metrics.REGISTRY.register(InformerCollector(cache))

    @router.api_route("/livez", methods=["GET", "HEAD"])
    @router.api_route("/healthz", methods=["GET", "HEAD"])
    async def live() -> str:
        return "ok"

    @router.api_route("/readyz", methods=["GET", "HEAD"])
    async def ready() -> Response:
        is_ready, troubles = cache.readiness()
        lines = ["ok" if is_ready else "not ready", *troubles]
        return PlainTextResponse("\n".join(lines), 200 if is_ready else 503)

    @router.get("/metrics")
    async def scrape() -> Response:
        configured = (each for each in cache.informers() if each.source is Source.FILE)
        stats.prime({each.scope.resource for each in configured if each.is_discovered})
        return Response(generate_latest(metrics.REGISTRY), media_type=_TEXT_FORMAT)

    return router
