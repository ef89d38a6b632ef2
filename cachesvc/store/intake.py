"""Turns the apiserver's JSON into stored objects."""

from cachesvc.kube import Scope
from cachesvc.kube.encoding import WireFormat, metadata_of, without_managed_fields
from cachesvc.kube.fields import FieldValue
from cachesvc.kube.objects import FieldExtractor, Head
from cachesvc.store import sizes
from cachesvc.store.packing import Packer
from cachesvc.store.stored import Objects, StoredObject

# The interner starts again when full, so that what no object uses any more is freed.
MAX_INTERNED_BYTES = 2 << 20


class Interner:
    """Siblings have the same labels and mostly the same fields, so they share one copy."""

    def __init__(self) -> None:
        self.bytes = 0
        self._strings: dict[str, str] = {}
        self._label_sets: dict[tuple[str, ...], dict[str, str]] = {}

    def labels(self, labels: dict[str, str]) -> dict[str, str]:
        shared = self._label_sets.get((*labels, *labels.values()))
        if shared is None:
            shared = {self._text(key): self._text(value) for key, value in labels.items()}
            self._note_growth(sizes.of_table(shared) + 2 * (sizes.ENTRY + sizes.POINTER * len(shared)))
            self._label_sets[(*shared, *shared.values())] = shared
        return shared

    def values(self, values: tuple[FieldValue, ...]) -> tuple[FieldValue, ...]:
        known = self._strings.get
        return tuple([known(it) or (it and self._value(it)) for it in values])  # type: ignore[arg-type]

    def _value(self, value: FieldValue) -> FieldValue:
        return self._text(value) if isinstance(value, str) else tuple(map(self._text, value))

    def _text(self, text: str) -> str:
        shared = self._strings.get(text)
        if shared is None:
            self._note_growth(sizes.of_text(text) + sizes.ENTRY)
            shared = self._strings[text] = text
        return shared

    def _note_growth(self, size: int) -> None:
        self.bytes += size
        if self.bytes > MAX_INTERNED_BYTES:
            self._strings.clear()
            self._label_sets.clear()
            self.bytes = size


# One for the process, so that its cost does not grow with the number of informers.
INTERNER = Interner()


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
        interned = Head(*head[:4], INTERNER.labels(head.labels), INTERNER.values(head.values))
        return StoredObject(interned, extractor, self.packer.pack(body))
