"""The admin API's response bodies."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from cachesvc.informers.cache import InformerStatus, Source, State


class View(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)


class InformerView(View):
    id: str
    group: str
    version: str
    resource: str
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
    resource_version: str
    age_seconds: float = Field(description="Since it last heard from the apiserver.")
    lag_seconds: float = Field(description="How far its watch is known to be behind.")
    watchers: int
    shared_with: str | None = Field(description="The id of the wider informer that serves it.")

    @classmethod
    def of(cls, status: InformerStatus) -> Self:
        scope = status.scope
        return cls(
            id=scope.id,
            group=scope.resource.group,
            version=scope.resource.version,
            resource=scope.resource.plural,
            namespace=scope.selector.namespace,
            label_selector=scope.selector.label_text,
            field_selector=scope.selector.field_text,
            shard_selector=scope.selector.shard_text,
            metadata_only=scope.metadata_only,
            drop_managed_fields=scope.drop_managed_fields,
            indexes=status.indexes,
            source=status.source,
            holders=status.holders,
            selectors=status.selectors,
            state=status.state,
            error=status.error,
            objects=status.objects,
            bytes=status.bytes,
            history_bytes=status.history_bytes,
            snapshot_bytes=status.snapshot_bytes,
            resource_version=str(status.version or ""),
            age_seconds=round(status.age, 3),
            lag_seconds=round(status.lag, 3),
            watchers=status.watchers,
            shared_with=status.shared_with.id if status.shared_with else None,
        )


class InformerList(View):
    items: list[InformerView]


class StatusView(View):
    """A Kubernetes `Status`."""

    kind: str
    api_version: str
    status: str
    message: str
    reason: str
    code: int
