"""The query string of a read, and the `continue` tokens of lists that the cache serves."""

import base64
import contextlib
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar
from urllib.parse import unquote_plus

from cachesvc.kube.durations import parse_duration
from cachesvc.kube.fields import Term, parse_fields
from cachesvc.kube.labels import Requirement, parse_labels
from cachesvc.kube.memo import memoize_short
from cachesvc.kube.predicates import Predicate, parse_predicate
from cachesvc.kube.shards import Shard, parse_shard

_PREFIX = "cachesvc."
_TOKEN = re.compile(r"cachesvc\.([0-9a-f]*)\.([0-9]{1,9})\.([-\w]+)", re.ASCII)

PREDICATE = "cachesvc.predicate"

_T = TypeVar("_T")
_KNOWN = frozenset(
    {
        *("labelSelector", "fieldSelector", "limit", "continue", "resourceVersion", "resourceVersionMatch"),
        *("watch", "allowWatchBookmarks", "sendInitialEvents", "timeoutSeconds", "timeout", "pretty"),
        *("shardSelector", PREDICATE),
    }
)
# Go drops a pair that has either.
_UNPARSABLE = re.compile(r";|%(?![0-9a-fA-F]{2})")
_NUMBER = re.compile(r"[0-9]{1,20}")
_VERSION_BITS, _COUNT_BITS = 64, 63
# Apiserver versions differ on whether a value set may end in empty values.
_DISPUTED_LABELS = re.compile(r",\s*,\s*\)")


class PageToken(NamedTuple):
    """Where a list goes on: in a snapshot or, with none, after `last_key` in the current state."""

    snapshot_id: str = ""
    offset: int = 0
    last_key: str = ""

    @property
    def in_current_state(self) -> bool:
        return bool(self.last_key) and not self.snapshot_id

    def __str__(self) -> str:
        key = base64.urlsafe_b64encode(self.last_key.encode()).decode().rstrip("=")
        return f"{_PREFIX}{self.snapshot_id}.{self.offset}.{key}"


def parse_page_token(text: str) -> PageToken | None:
    """None for the apiserver's own. A damaged one of ours leads nowhere."""
    if not text.startswith(_PREFIX):
        return None
    parts = _TOKEN.fullmatch(text)
    try:
        key = base64.urlsafe_b64decode(parts[3] + "==").decode() if parts else ""
    except ValueError:
        return PageToken()
    return PageToken(parts[1], int(parts[2]), key) if parts else PageToken()


@dataclass(slots=True)
class Query:
    """Shared between requests: never change one."""

    params: Mapping[str, str] = field(default_factory=dict)
    # False if anything is unknown, repeated or malformed. The apiserver then has the last word.
    understood: bool = True
    labels: tuple[Requirement, ...] = ()
    fields: tuple[Term, ...] = ()
    shard: Shard | None = None
    watch: bool = False
    bookmarks: bool = False
    send_initial_events: bool | None = None
    version: int | None = None
    version_match: str = ""
    limit: int | None = 0  # None if it is not a plain number.
    continue_token: str = ""
    page: PageToken | None = None  # The same, if the cache gave it.
    timeout_seconds: int = 0
    pretty: bool | None = None
    predicate: Predicate | None = None  # None for a malformed one too.

    def is_pretty_for(self, is_human: bool) -> bool:
        return is_human if self.pretty is None else self.pretty

    def is_plain_list(self) -> bool:
        """A valid LIST for which any version from `version` on will do."""
        if self.send_initial_events is not None:
            return False
        if self.version_match:
            return (
                self.version_match == "NotOlderThan" and self.version is not None and not self.continue_token
            )
        # A version with a limit means exactly that version.
        return not (self.version and (self.limit != 0 or self.continue_token))

    def is_plain_watch(self) -> bool:
        if self.continue_token or self.send_initial_events is False:
            return False
        return self.version_match == ("NotOlderThan" if self.send_initial_events else "")


@memoize_short
def parse_query(raw: bytes) -> Query:
    pairs = [pair for pair in raw.decode("latin-1").split("&") if pair]
    params: dict[str, str] = {}
    for pair in pairs:
        if not _UNPARSABLE.search(pair):
            name, _, value = pair.partition("=")
            params.setdefault(unquote_plus(name), unquote_plus(value))
    query = Query(
        params,
        understood=(
            raw.isascii()
            and len(params) == len(pairs)
            and _KNOWN.issuperset(params)
            and not any("\ufffd" in value for value in params.values())
            and not _DISPUTED_LABELS.search(params.get("labelSelector", ""))
        ),
        watch=bool(_flag(params.get("watch"))),
        bookmarks=bool(_flag(params.get("allowWatchBookmarks"))),
        send_initial_events=_flag(params.get("sendInitialEvents")),
        version_match=params.get("resourceVersionMatch", ""),
        continue_token=params.get("continue", ""),
        page=parse_page_token(params.get("continue", "")),
    )
    if PREDICATE in params:
        with contextlib.suppress(ValueError):
            query.predicate = parse_predicate(params[PREDICATE])
    if pretty := params.get("pretty"):
        query.pretty = pretty in ("1", "t", "T", "true", "True", "TRUE")

    def parsed(name: str, parse: Callable[[str], _T], default: _T) -> _T:
        """Each by itself: the apiserver may take a value that we do not, and then the others still count."""
        try:
            return parse(params[name]) if name in params else default
        except ValueError:
            query.understood = False
            return default

    query.fields = parsed("fieldSelector", parse_fields, ())
    query.labels = parsed("labelSelector", parse_labels, ())
    query.shard = parsed("shardSelector", parse_shard, None)
    query.version = parsed(
        "resourceVersion", lambda text: _number(text, _VERSION_BITS) if text else None, None
    )
    query.limit = parsed("limit", _number, None if "limit" in params else 0)
    query.timeout_seconds = parsed("timeoutSeconds", _number, 0)
    parsed("timeout", lambda text: parse_duration(text or "0"), 0.0)
    return query


def without_params(raw: bytes, names: Collection[str]) -> bytes:
    """Leaves every other pair as the client spelt it."""
    pairs = raw.split(b"&")
    return b"&".join(p for p in pairs if unquote_plus(p.partition(b"=")[0].decode("latin-1")) not in names)


def _flag(value: str | None) -> bool | None:
    return None if value is None else value.lower() not in ("0", "false")


def _number(text: str, bits: int = _COUNT_BITS) -> int:
    if not _NUMBER.fullmatch(text) or int(text) >> bits:
        raise ValueError(text)
    return int(text)
