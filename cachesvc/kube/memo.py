"""Remembers parses of the strings that clients repeat."""

import functools
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")
_LONGEST = 512


def memoize_short(parse: Callable[[bytes], _T]) -> Callable[[bytes], _T]:
    """Long inputs are parsed each time, so that no client can pin megabytes."""
    remembered = functools.lru_cache(maxsize=1024)(parse)

    @functools.wraps(parse)
    def parse_or_recall(text: bytes) -> _T:
        return remembered(text) if len(text) <= _LONGEST else parse(text)

    return parse_or_recall
