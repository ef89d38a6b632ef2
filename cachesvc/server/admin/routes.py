"""The admin API: informers and selectors at run time."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import Field

from cachesvc import clock
from cachesvc.bodies import Body
from cachesvc.config.errors import ConfigError
from cachesvc.config.load import parse_resource_config
from cachesvc.config.schema import ResourceConfig
from cachesvc.informers.cache import Cache, InformerView, NoRoomError, OwnedByFileError, SelectorView, State
from cachesvc.kube.durations import parse_duration
from cachesvc.server.admin.application import listed, v1_router

_LONGEST_WAIT = 300.0
_DISCONNECT_CHECK_INTERVAL = 1.0

_Holder = Annotated[
    str | None,
    Query(min_length=1, max_length=253, description="The informer stops when its last holder lets go."),
]
_Wait = Annotated[str, Query(description="How long to wait for the sync, such as 10s. 5m at most.")]
_ENTRY_BODY = {
    "required": True,
    "content": {"application/json": {"schema": ResourceConfig.model_json_schema()}},
}


class InformerList(Body):
    items: list[InformerView]


class SelectorList(Body):
    items: list[SelectorView]


class AddedList(InformerList):
    selector: SelectorView | None = Field(
        None, description="Only for an entry with a selector or a merged view."
    )


def admin_routes(cache: Cache) -> APIRouter:
    router = v1_router()

    def find(informer_id: str) -> InformerView:
        if (status := cache.informer(informer_id)) is None:
            raise HTTPException(404, f"there is no informer with the id {informer_id[:400]!r}")
        return status

    def find_selector(selector_id: str) -> SelectorView:
        if (status := cache.selector(selector_id)) is None:
            raise HTTPException(404, f"there is no selector with the id {selector_id[:400]!r}")
        return status

    @router.get("/informers", response_model=InformerList)
    async def list_informers() -> Response:
        return await listed(cache.informers())

    @router.post(
        "/informers",
        responses={202: {"model": AddedList, "description": "Added, but not all are synced."}},
        response_model=AddedList,
        openapi_extra={"requestBody": _ENTRY_BODY},
    )
    async def add_informers(request: Request, holder: _Holder = None, wait: _Wait = "0") -> Response:
        """Takes one entry of the config file's `resources`. Idempotent."""
        try:
            deadline = clock.now() + min(parse_duration(wait), _LONGEST_WAIT)
        except ValueError as error:
            raise HTTPException(400, f"wait: {error}") from None
        try:
            ids, selector_id = await cache.add_informers(await _read_entry(request), holder or "")
        except ConfigError as error:
            raise HTTPException(400, str(error)) from None
        except NoRoomError as error:
            raise HTTPException(429, str(error)) from None

        def is_synced() -> bool:
            if selector_id is None:
                return all(find(each).state is State.SYNCED for each in ids)
            return find_selector(selector_id).is_synced

        while (
            not is_synced() and (left := deadline - clock.now()) > 0 and not await request.is_disconnected()
        ):
            await cache.until(is_synced, min(left, _DISCONNECT_CHECK_INTERVAL))
        code = 200 if is_synced() else 202
        if selector_id is None:
            return await listed(map(find, ids), code)
        selector = find_selector(selector_id)
        members = (cache.informer(each.informer) for each in selector.members)
        return await listed(filter(None, members), code, selector=selector)

    @router.get("/informers/{id}")
    async def get_informer(id: str) -> InformerView:
        return find(id)

    @router.delete("/informers/{id}", status_code=204)
    async def remove_informer(id: str, holder: _Holder = None) -> None:
        """Releases one holder's hold or, with no holder, stops the informer whoever holds it."""
        try:
            cache.remove(find(id).id, holder)
        except OwnedByFileError as error:
            raise HTTPException(409, str(error)) from None

    @router.get("/selectors", response_model=SelectorList)
    async def list_selectors() -> Response:
        """Each entry with a namespaceSelector or a merged view, and its members."""
        return await listed(cache.selectors())

    @router.get("/selectors/{id}")
    async def get_selector(id: str) -> SelectorView:
        return find_selector(id)

    @router.delete("/selectors/{id}", status_code=204)
    async def remove_selector(id: str, holder: _Holder = None) -> None:
        """Releases one holder's hold or, with no holder, removes the entry whoever holds it."""
        try:
            cache.remove(find_selector(id).id, holder)
        except OwnedByFileError as error:
            raise HTTPException(409, str(error)) from None

    return router


async def _read_entry(request: Request) -> ResourceConfig:
    try:
        value = msgspec.json.decode(await request.body())
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise HTTPException(400, 'the body must be a JSON object, like {"resource": "v1/pods"}')
    return parse_resource_config(value)
