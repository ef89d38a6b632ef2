"""Turns the apiserver's JSON into stored objects."""

from cachesvc.kube import Scope
from cachesvc.kube.encoding import WireFormat, metadata_of, without_managed_fields
from cachesvc.kube.objects import FieldExtractor, Head
from cachesvc.store.packing import Packer
from cachesvc.store.pool import POOL
from cachesvc.store.stored import Objects, StoredObject


class Intake:
    def __init__(self, scope: Scope, wire_format: WireFormat) -> None:
        self._wire_format = wire_format
        self.packer = Packer()
        self._scope = scope

    def admit(self, body: bytes, extractor: FieldExtractor, previous: Objects | None = None) -> StoredObject:
        """An equal object in `previous` is returned instead, so that a relist holds only changes twice."""
        if self._scope.metadata_only:
            body = metadata_of(body)
        if self._scope.drop_managed_fields:
            body = without_managed_fields(body)
        body = self._wire_format.to_item(body)
        head = extractor.read(body)
        known = previous.get(head.key) if previous else None
        if known and known.version == head.version and known.extractor is extractor and known.body() == body:
            return known
        pooled = Head(*head[:4], POOL.labels(head.labels), POOL.values(head.values))
        return StoredObject(pooled, extractor, self.packer.pack(body))
