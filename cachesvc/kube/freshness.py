"""How fresh an answer must be: the Cache-Control request header (RFC 9111), and `plainReads`."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

from cachesvc.kube.memo import memoize_short

_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+"')
_DIRECTIVE = re.compile(r"([-!#$%&'*+.^_`|~0-9a-z]+)(?:=([-!#$%&'*+.^_`|~0-9a-z]+))?")
_FOREVER = 2**31


# What becomes of a GET or LIST that names no resourceVersion. The last one is the strictest.
PlainReads = Literal["cached", "auto", "live"]


def strictest(choices: Iterable[PlainReads]) -> PlainReads:
    return max(choices, key=get_args(PlainReads).index, default="auto")


class Freshness(NamedTuple):
    live: bool = False
    only_if_cached: bool = False
    max_age: int | None = None


@memoize_short
def parse_cache_control(header: bytes) -> Freshness:
    """Unknown directives are ignored, the strictest of repeats wins, and a malformed header means live."""
    live = only_if_cached = False
    ages = []
    for part in _QUOTED.sub(_as_token, header.decode("latin-1").lower()).split(","):
        directive = _DIRECTIVE.fullmatch(part.strip(" \t"))
        if directive is None:
            live = live or bool(part.strip(" \t"))
            continue
        name, value = directive[1], directive[2] or ""
        if name == "max-age" and value.isdigit():
            ages.append(min(int(value.lstrip("0")[:11] or 0), _FOREVER))
        elif name in ("no-cache", "max-age"):
            live = True
        elif name == "only-if-cached":
            only_if_cached = True
    return Freshness(live, only_if_cached, min(ages, default=None))


def _as_token(quoted: re.Match[str]) -> str:
    """Only numbers matter among quoted values, and others may hide commas."""
    content = quoted[0][1:-1]
    return content if content.isascii() and content.isdigit() else "text"
