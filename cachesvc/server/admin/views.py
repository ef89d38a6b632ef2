"""The admin API's response bodies."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

from cachesvc.informers.cache import InformerStatus, SelectorStatus, Source, State
from cachesvc.kube import Resource, Scope

# A string, as in Kubernetes, which is empty if the version is not known.
ResourceVersion = Annotated[str, BeforeValidator(lambda version: str(version or ""))]


class Body(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)

    @classmethod
    def copy_of(cls, source: object, /, **given: object) -> Self:
        """Each field that is not given is the attribute of the same name."""
        copied = {name: getattr(source, name) for name in cls.model_fields if name not in given}
        return cls.model_validate(copied | given)


class OfResource(Body):
    group: str
    version: str
    resource: str


class InformerView(OfResource):
    id: str
    namespace: str = Field(description="Empty for all.")
    label_selector: str
    field_selector: str
    shard_selector: str
    metadata_only: bool
    drop_managed_fields: bool
    indexes: list[str]
    source: Source = Field(description="The first of file, api and on-demand that wants it.")
    holders: list[str]
    selectors: list[str] = Field(description="The ids of the entries of which its namespace is a member.")
    state: State
    error: str | None
    objects: int = Field(description="0 for a shared informer, which stores nothing.")
    bytes: int
    history_bytes: int
    snapshot_bytes: int
    resource_version: ResourceVersion
    age_seconds: float = Field(description="Since it last heard from the apiserver.")
    lag_seconds: float = Field(description="How far its watch is known to be behind.")
    watchers: int
    shared_with: str | None = Field(description="The id of the wider informer that serves it.")

    @classmethod
    def of(cls, status: InformerStatus) -> Self:
        return cls.copy_of(
            status,
            **_scope_fields(status.scope),
            id=status.scope.id,
            resource_version=status.version,
            age_seconds=round(status.age, 3),
            lag_seconds=round(status.lag, 3),
            shared_with=status.shared_with and status.shared_with.id,
        )


class InformerList(Body):
    items: list[InformerView]


class MemberView(Body):
    namespace: str
    informer: str = Field(description="The id of its informer.")
    state: State
    error: str | None
    entered: bool = Field(description="Merged views and queues show it.")


class MergedView(Body):
    id: str
    resource_version: ResourceVersion
    objects: int
    history_bytes: int
    snapshot_bytes: int
    watchers: int


class SelectorView(OfResource):
    id: str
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
        return cls.copy_of(
            status,
            **_scope_fields(status.scope),
            started=status.has_started,
            members=[
                MemberView.copy_of(it, informer=it.informer_id, entered=it.has_entered)
                for it in status.members
            ],
            refused=[each.namespace for each in status.refused],
            merged=status.view and MergedView.copy_of(status.view, resource_version=status.view.version),
        )


class SelectorList(Body):
    items: list[SelectorView]


class AddedList(InformerList):
    selector: SelectorView | None = Field(
        default=None, description="Only for an entry with a selector or a merged view."
    )


class StatusView(Body):
    """A Kubernetes `Status`."""

    kind: str
    api_version: str
    status: str
    message: str
    reason: str
    code: int


def resource_fields(resource: Resource) -> dict[str, Any]:
    return {"group": resource.group, "version": resource.version, "resource": resource.plural}


def _scope_fields(scope: Scope) -> dict[str, Any]:
    selector = scope.selector
    return resource_fields(scope.resource) | {
        "namespace": selector.namespace,
        "label_selector": selector.label_text,
        "field_selector": selector.field_text,
        "shard_selector": selector.shard_text,
        "metadata_only": scope.metadata_only,
        "drop_managed_fields": scope.drop_managed_fields,
    }
