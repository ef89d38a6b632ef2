"""Turns the apiserver's JSON into stored objects."""

from cachesvc.kube import Scope
from cachesvc.kube.encoding import WireFormat, metadata_of, without_managed_fields
from cachesvc.kube.objects import FieldExtractor, Head
from cachesvc.store.packing import Packer
from cachesvc.store.stored import Objects, StoredObject

# The pools start again when full, so that values that no object uses any more are freed.
_POOL_SIZE = 20_000


class Intake:
    def __init__(self, scope: Scope, wire_format: WireFormat) -> None:
        self._wire_format = wire_format
        self.packer = Packer()
        self._scope = scope
        self._strings: dict[str, str] = {}
        self._label_sets: dict[tuple[str, ...], dict[str, str]] = {}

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
        return StoredObject(self._pooled(head), extractor, self.packer.pack(body))

    def _pooled(self, head: Head) -> Head:
        """Siblings have the same labels and mostly the same fields, so they share one copy."""
        if len(self._strings) > _POOL_SIZE or len(self._label_sets) > _POOL_SIZE // 4:
            self._strings.clear()
            self._label_sets.clear()
        share = self._strings.setdefault
        labels = self._label_sets.get((*head.labels, *head.labels.values()))
        if labels is None:
            labels = {share(key, key): share(value, value) for key, value in head.labels.items()}
            self._label_sets[(*labels, *labels.values())] = labels
        values = tuple([share(value, value) if isinstance(value, str) else value for value in head.values])
        return Head(head.key, head.uid, head.version, head.generation, labels, values)
