"""Siblings have the same labels and mostly the same fields, so they share one copy."""

from cachesvc.kube.fields import FieldValue
from cachesvc.store import sizes

# It starts again when full, so that what no object uses any more is freed.
MAX_BYTES = 2 << 20


class Pool:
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
        if self.bytes > MAX_BYTES:
            self._strings.clear()
            self._label_sets.clear()
            self.bytes = size


# One for the process, so that its cost does not grow with the number of informers.
POOL = Pool()
