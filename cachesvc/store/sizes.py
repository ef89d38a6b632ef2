"""What labels and fields cost in CPython, for the gauges and the budget, and a form that costs less."""

import sys
from collections.abc import Iterable, Iterator, Mapping

from cachesvc.kube.fields import FieldValue

# One entry of a dictionary, with its share of the spare room.
ENTRY = 40
POINTER = 8
# The allocator rounds up to 16 bytes.
_ROUNDING = 8
_TEXT = sys.getsizeof("") + _ROUNDING

# Fewer labels would fold into a string small enough to be scattered too.
_MANY = 24


def of_text(text: str) -> int:
    # Not getsizeof, which changes once a string has been encoded.
    return _TEXT + (len(text) if text.isascii() else 2 * len(text))


def of_table(labels: Mapping[str, str] | tuple[str, ...]) -> int:
    """Without its strings."""
    return sys.getsizeof(labels) + _ROUNDING


def of_labels(labels: Mapping[str, str], beside: Mapping[str, str]) -> int:
    """Without what it shares with `beside`."""
    if labels is beside:
        return 0
    if isinstance(labels, FoldedLabels):
        return of_table(labels)
    if not beside:
        return of_table(labels) + 2 * _TEXT * len(labels) + len("".join([*labels, *labels.values()]))
    keys = sum(of_text(key) for key in labels if key not in beside)
    values = sum(map(of_text, {value for key, value in labels.items() if beside.get(key) is not value}))
    return of_table(labels) + keys + values


def of_values(values: Iterable[FieldValue]) -> int:
    size = 0
    for each in values:
        size += _TEXT + (len(each) if isinstance(each, str) else of_values(each))
    return size


class FoldedLabels(Mapping[str, str]):
    """The labels of a replaced object as one string, where they are many.

    Hundreds of small strings for each version in a history would be scattered among longer-lived ones, and
    Python could then return none of their memory.
    """

    __slots__ = ("_text",)

    def __init__(self, text: str) -> None:
        self._text = text

    def __getitem__(self, key: str) -> str:
        if (start := self._text.find(f"\n{key}\t")) < 0:
            raise KeyError(key)
        start += len(key) + 2
        return self._text[start : self._text.index("\n", start)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._unfolded())

    def __len__(self) -> int:
        return self._text.count("\t")

    def __eq__(self, other: object) -> bool:
        return other == self._unfolded()

    def __sizeof__(self) -> int:
        return object.__sizeof__(self) + self._text.__sizeof__()

    def _unfolded(self) -> dict[str, str]:
        return dict(line.split("\t") for line in self._text[1:-1].split("\n"))


def folded(labels: Mapping[str, str]) -> Mapping[str, str]:
    if len(labels) < _MANY or isinstance(labels, FoldedLabels):
        return labels
    text = "\n".join(["", *map("\t".join, labels.items()), ""])
    # No valid label holds a separator, but an aggregated API need not validate.
    is_plain = text.count("\t") == text.count("\n") - 1 == len(labels)
    return FoldedLabels(text) if is_plain else labels
