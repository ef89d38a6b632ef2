"""Reads the JSON that the apiserver stores and msgspec refuses: 10,000 levels, or half a surrogate pair.

One such object must not stop the informer that holds it.
"""

import re
import secrets
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")
Unmask = Callable[[bytes], bytes]

# Deeper than any index path can reach.
_DEEPEST = 40
# A string that never closes takes the rest, so that damaged JSON is still scanned once.
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?|[][{}]', re.DOTALL)
_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_NO_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_ESCAPE = re.compile(rb"\\(?:ud[89ab]\w\w\\ud[c-f]\w\w|(?P<half>ud[89a-f][0-9a-f]{2})|.)", re.IGNORECASE)


def at_any_depth(
    read: Callable[[bytes], _T], body: bytes, restore: Callable[[_T, Unmask], _T] | None = None
) -> _T:
    """If need be, reads `body` with such values masked. `restore` puts them back into the result."""
    try:
        return read(body)
    except (RecursionError, ValueError) as error:
        masked, unmask = (_mask_half_pairs if isinstance(error, ValueError) else mask_deep_values)(body)
        if masked == body:
            raise
    result = at_any_depth(read, masked, restore)
    return restore(result, unmask) if restore else result


def _mask_half_pairs(body: bytes) -> tuple[bytes, Unmask]:
    marker = secrets.token_hex(8).encode()
    masked = _ESCAPE.sub(lambda found: marker + found["half"] if found["half"] else found[0], body)
    return masked, lambda text: text.replace(marker, b"\\")


def end_of_value(text: memoryview, start: int) -> int | None:
    """Where the object or array at `start` closes, if it does."""
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text, start):
        if (first := text[token.start()]) != ord('"'):
            depth += 1 if first in b"[{" else -1
            if depth == 0:
                return token.end()
    return None


def is_shallow(body: bytes) -> bool:
    """True if `mask_deep_values` would find nothing, which this tells with no loop over its tokens."""
    structure = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_AS_SQUARE, _NO_STRUCTURE)
    brackets = b"".join(structure.split(b'"')[::2])
    for _ in range(_DEEPEST - 1):
        brackets = brackets.replace(b"[]", b"")
    return not brackets


def mask_deep_values(body: bytes) -> tuple[bytes, Unmask]:
    marker = secrets.token_hex(8).encode()
    pieces: list[bytes] = []
    hidden: list[bytes] = []
    depth = copied = 0
    for token in _STRING_OR_BRACKET.finditer(body):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == _DEEPEST:
                pieces += [body[copied : token.start()], b'"%s-%d"' % (marker, len(hidden))]
                copied = token.start()
        elif token[0] in (b"]", b"}"):
            if depth == _DEEPEST:
                hidden.append(body[copied : token.end()])
                copied = token.end()
            depth -= 1
    if depth >= _DEEPEST:
        raise ValueError("a value never closes")

    def unmask(text: bytes) -> bytes:
        return re.sub(rb'"%s-([0-9]+)"' % marker, lambda found: hidden[int(found[1])], text)

    return b"".join([*pieces, body[copied:]]), unmask
