"""The admin API's response bodies."""

from datetime import UTC, datetime
from typing import Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from cachesvc import clock
from cachesvc.informers.informer import State
from cachesvc.informers.registry import Entry, Source
from cachesvc.kube.reasons import Reason
from cachesvc.kube.request import Verb
from cachesvc.server.ledger import Miss


class _View(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)


class InformerView(_View):
    id: str
    group: str
    version: str
    resource: str
    namespace: str = Field(description="Empty for all.")
    label_selector: str
    field_selector: str
    metadata_only: bool
    drop_managed_fields: bool
    indexes: list[str]
    source: Source = Field(description="The first of file, api and on-demand that wants it.")
    holders: list[str]
    state: State
    error: str | None
    objects: int = Field(description="0 for a shared informer, which stores nothing.")
    bytes: int
    resource_version: str
    age_seconds: float = Field(description="Since it last heard from the apiserver.")
    watchers: int
    shared_with: str | None = Field(description="The id of the wider informer that serves it.")

    @classmethod
    def of(cls, entry: Entry) -> Self:
        scope, informer, own = entry.scope, entry.informer, not entry.is_shared
        return cls(
            id=scope.id,
            group=scope.resource.group,
            version=scope.resource.version,
            resource=scope.resource.plural,
            namespace=scope.selector.namespace,
            label_selector=scope.selector.label_text,
            field_selector=scope.selector.field_text,
            metadata_only=scope.metadata_only,
            drop_managed_fields=scope.drop_managed_fields,
            indexes=sorted({path for want in entry.wants for path in want.indexes}),
            source=entry.wants[0].source,
            holders=sorted({want.holder for want in entry.wants if want.holder}),
            state=informer.state,
            error=informer.error,
            objects=len(informer.store.objects) if own else 0,
            bytes=informer.store.bytes if own else 0,
            resource_version=str(informer.version or ""),
            age_seconds=round(clock.now() - informer.heard_at, 3),
            watchers=informer.watchers if own else 0,
            shared_with=None if own else informer.scope.id,
        )


class InformerList(_View):
    items: list[InformerView]


class MissView(_View):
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
    count: int
    last_seen: datetime

    @classmethod
    def of(cls, miss: Miss, count: int, last_seen: float) -> Self:
        group, version, plural = miss.resource
        known = miss._asdict() | {"group": group, "version": version, "resource": plural}
        return cls.model_validate(
            known | {"count": count, "last_seen": datetime.fromtimestamp(int(last_seen), UTC)}
        )


class MissList(_View):
    items: list[MissView]


class StatusView(_View):
    """A Kubernetes `Status`."""

    kind: str
    api_version: str
    status: str
    message: str
    reason: str
    code: int
