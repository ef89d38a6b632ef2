"""What decoded labels and fields cost in CPython, for the byte gauges and the memory budget."""

import sys
from collections.abc import Iterable, Mapping

from cachesvc.kube.fields import FieldValue
from cachesvc.store.folded_labels import FoldedLabels

# One entry of a dictionary, with its share of the spare room.
ENTRY = 40
POINTER = 8
# The allocator rounds up to 16 bytes.
_ROUNDING = 8
_TEXT = sys.getsizeof("") + _ROUNDING


def of_text(text: str) -> int:
    # Not getsizeof, which changes once a string has been encoded.
    return _TEXT + (len(text) if text.isascii() else 2 * len(text))


def of_table(labels: Mapping[str, str]) -> int:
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
