"""The admin API's routes for entries with a `namespaceSelector` or a merged view."""

from typing import Annotated, Self

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from cachesvc.informers.cache import Cache, OwnedByFileError, SelectorStatus, Source, State
from cachesvc.server.admin.views import InformerList, View

_Holder = Annotated[str | None, Query(min_length=1, max_length=253)]


class MemberView(View):
    namespace: str
    informer: str = Field(description="The id of its informer.")
    state: State
    error: str | None
    entered: bool = Field(description="Merged views and queues show it.")


class MergedView(View):
    id: str
    resource_version: str
    objects: int
    history_bytes: int
    snapshot_bytes: int
    watchers: int


class SelectorView(View):
    id: str
    group: str
    version: str
    resource: str
    namespace_selector: str | None
    namespaces: list[str] = Field(description="Those that the entry names.")
    label_selector: str
    field_selector: str
    metadata_only: bool
    source: Source
    holders: list[str]
    started: bool = Field(description="Its first members have entered, but for refused or late ones.")
    error: str | None = Field(description="Why the Namespaces cannot be followed, or that they are too many.")
    members: list[MemberView]
    refused: list[str] = Field(description="The members that are forbidden, missing or oversized.")
    merged: MergedView | None

    @classmethod
    def of(cls, status: SelectorStatus) -> Self:
        scope, view = status.scope, status.view
        members = (
            MemberView(
                namespace=it.namespace,
                informer=it.informer_id,
                state=it.state,
                error=it.error,
                entered=it.has_entered,
            )
            for it in status.members
        )
        merged = view and MergedView.model_validate(
            view._asdict() | {"resource_version": str(view.version or "")}
        )
        return cls(
            id=status.id,
            group=scope.resource.group,
            version=scope.resource.version,
            resource=scope.resource.plural,
            namespace_selector=status.namespace_selector,
            namespaces=status.namespaces,
            label_selector=scope.selector.label_text,
            field_selector=scope.selector.field_text,
            metadata_only=scope.metadata_only,
            source=status.source,
            holders=status.holders,
            started=status.has_started,
            error=status.error,
            members=list(members),
            refused=[each.namespace for each in status.refused],
            merged=merged,
        )


class SelectorList(View):
    items: list[SelectorView]


class AddedList(InformerList):
    selector: SelectorView | None = Field(
        default=None, description="Only for an entry with a selector or a merged view."
    )


def find_selector(cache: Cache, selector_id: str) -> SelectorStatus:
    if (status := cache.selector(selector_id)) is None:
        raise HTTPException(404, f"there is no selector with the id {selector_id[:400]!r}")
    return status


def selector_routes(cache: Cache) -> APIRouter:
    router = APIRouter()

    @router.get("/selectors")
    async def list_selectors() -> SelectorList:
        """Each entry with a namespaceSelector or a merged view, and its members."""
        return SelectorList(items=list(map(SelectorView.of, cache.selectors())))

    @router.get("/selectors/{id}")
    async def get_selector(id: str) -> SelectorView:
        return SelectorView.of(find_selector(cache, id))

    @router.delete("/selectors/{id}", status_code=204)
    async def remove_selector(id: str, holder: _Holder = None) -> None:
        """Releases one holder's hold or, with no holder, removes the entry whoever holds it."""
        try:
            cache.remove_selector(find_selector(cache, id), holder)
        except OwnedByFileError as error:
            raise HTTPException(409, str(error)) from None

    return router
