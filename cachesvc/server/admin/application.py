"""The FastAPI application around the admin API's routes."""

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from cachesvc.kube import Status
from cachesvc.server.admin.views import StatusView

_OPENAPI_URL = "/cachesvc/v1/openapi.json"


def v1_router() -> APIRouter:
    return APIRouter(prefix="/cachesvc/v1", responses={"4XX": {"model": StatusView}})


def _status_response(status: Status, headers: dict[str, str] | None = None) -> Response:
    return Response(status.encode() + b"\n", status.code, headers, "application/json")


def app_of(*routers: APIRouter) -> FastAPI:
    """Its errors are `Status` objects, like all others."""
    app = FastAPI(
        title="cachesvc",
        version="v1",
        openapi_url=_OPENAPI_URL,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    for router in routers:
        app.include_router(router)

    @app.exception_handler(HTTPException)
    async def http_error(_: Request, error: HTTPException) -> Response:
        return _status_response(Status(error.status_code, error.detail), dict(error.headers or {}))

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(_: Request, error: RequestValidationError) -> Response:
        return _status_response(
            Status(400, "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()))
        )

    return app
