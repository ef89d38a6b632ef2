"""The FastAPI application around the admin API's routes."""

from collections.abc import Iterable

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic_core import to_json
from starlette.exceptions import HTTPException

from cachesvc import clock
from cachesvc.bodies import Body
from cachesvc.kube import Status
from cachesvc.server.admin.asgi import beside_reads


class StatusView(Body):
    """A Kubernetes `Status`."""

    kind: str
    api_version: str
    status: str
    message: str
    reason: str
    code: int


def v1_router() -> APIRouter:
    return APIRouter(prefix="/cachesvc/v1", responses={"4XX": {"model": StatusView}})


async def listed(items: Iterable[Body], code: int = 200, **more: object) -> Response:
    """For a list that may have thousands of items. They are made and rendered in turns, and none is kept."""
    texts: list[bytes] = []
    await clock.run_in_turns(map(texts.append, map(to_json, items)))
    rest = b"," + to_json(more)[1:] if more else b"}"
    return Response(b'{"items":[%b]%b' % (b",".join(texts), rest), code, media_type="application/json")


def _status_response(status: Status, headers: dict[str, str] | None = None) -> Response:
    return Response(status.encode() + b"\n", status.code, headers, "application/json")


def app_of(*routers: APIRouter) -> FastAPI:
    """Its errors are `Status` objects, like all others."""
    app = FastAPI(title="cachesvc", version="v1", openapi_url=None, redirect_slashes=False)
    for router in routers:
        app.include_router(router)

    @app.api_route("/cachesvc/v1/openapi.json", methods=["GET", "HEAD"], include_in_schema=False)
    async def describe() -> Response:
        return JSONResponse(await beside_reads(app.openapi))

    @app.exception_handler(HTTPException)
    async def http_error(_: Request, error: HTTPException) -> Response:
        return _status_response(Status(error.status_code, error.detail), dict(error.headers or {}))

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(_: Request, error: RequestValidationError) -> Response:
        return _status_response(
            Status(400, "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()))
        )

    return app
