"""The query string of a read."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote_plus

from cachesvc.kube.durations import parse_duration
from cachesvc.kube.fields import Term, parse_fields
from cachesvc.kube.labels import Requirement, parse_labels
from cachesvc.kube.memo import memoize_short

PREDICATE = "cachesvc.predicate"

_KNOWN = frozenset(
    {
        *("labelSelector", "fieldSelector", "limit", "continue", "resourceVersion", "resourceVersionMatch"),
        *("watch", "allowWatchBookmarks", "sendInitialEvents", "timeoutSeconds", "timeout", "pretty"),
        PREDICATE,
    }
)
# Go drops a pair that has either.
_UNPARSABLE = re.compile(r";|%(?![0-9a-fA-F]{2})")
_NUMBER = re.compile(r"[0-9]{1,18}")
# Apiserver versions differ on whether a value set may end in empty values.
_DISPUTED_LABELS = re.compile(r",\s*,\s*\)")


@dataclass(slots=True)
class Query:
    """Shared between requests: never change one."""

    params: Mapping[str, str] = field(default_factory=dict)
    # False if anything is unknown, repeated or malformed. The apiserver then has the last word.
    understood: bool = True
    labels: tuple[Requirement, ...] = ()
    fields: tuple[Term, ...] = ()
    watch: bool = False
    bookmarks: bool = False
    send_initial_events: bool | None = None
    version: int | None = None
    version_match: str = ""
    limit: int = 0
    continue_token: str = ""
    timeout_seconds: int = 0
    pretty: bool | None = None
    predicate: str | None = None

    def is_plain_list(self) -> bool:
        """A valid LIST for which any version from `version` on will do."""
        if self.send_initial_events is not None:
            return False
        if self.version_match:
            return (
                self.version_match == "NotOlderThan" and self.version is not None and not self.continue_token
            )
        # A version with a limit means exactly that version.
        return not (self.version and (self.limit or self.continue_token))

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
        predicate=params.get(PREDICATE),
    )
    if pretty := params.get("pretty"):
        query.pretty = pretty in ("1", "t", "T", "true", "True", "TRUE")
    try:
        query.fields = parse_fields(params.get("fieldSelector", ""))
        query.labels = parse_labels(params.get("labelSelector", ""))
        query.version = _number(params["resourceVersion"]) if params.get("resourceVersion") else None
        query.limit = _number(params.get("limit", "0"))
        query.timeout_seconds = _number(params.get("timeoutSeconds", "0"))
        parse_duration(params.get("timeout") or "0")
    except ValueError:
        query.understood = False
    return query


def without_params(raw: bytes, names: Collection[str]) -> bytes:
    """Leaves every other pair as the client spelt it."""
    pairs = raw.split(b"&")
    return b"&".join(p for p in pairs if unquote_plus(p.partition(b"=")[0].decode("latin-1")) not in names)


def _flag(value: str | None) -> bool | None:
    return None if value is None else value.lower() not in ("0", "false")


def _number(text: str) -> int:
    if not _NUMBER.fullmatch(text):
        raise ValueError(text)
    return int(text)
