"""The labels of a replaced object as one string, where they are many.

Hundreds of small strings for each version in a history would be scattered among longer-lived ones, and
Python could then return none of their memory.
"""

from collections.abc import Iterator, Mapping

# Fewer would fold into a string small enough to be scattered too.
_MANY = 24


class FoldedLabels(Mapping[str, str]):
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
