"""A read, parsed once into a value, with how fresh its answer must be."""

import re
from collections.abc import Iterable
from enum import StrEnum
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from cachesvc.kube.fields import NAME, Term
from cachesvc.kube.memo import memoize_short
from cachesvc.kube.negotiation import Accept, Form
from cachesvc.kube.paths import Target, object_key
from cachesvc.kube.predicates import CHOICES
from cachesvc.kube.query import PREDICATE, Query
from cachesvc.kube.reasons import Reason
from cachesvc.kube.resources import LEASES
from cachesvc.kube.scope import Scope, Selector
from cachesvc.kube.status import Status

_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+"')
_DIRECTIVE = re.compile(r"([-!#$%&'*+.^_`|~0-9a-z]+)(?:=([-!#$%&'*+.^_`|~0-9a-z]+))?")
_FOREVER = 2**31


# What becomes of a GET or LIST that names no resourceVersion. The last one is the strictest.
PlainReads = Literal["cached", "auto", "live"]

# `status`, `suggest` and `run` all say this, since only the user may set the key.
ABOUT_UNCHANGED_WRITES = (
    "`unchangedWrites: skip` answers such writes from the cache,"
    " so admission and the audit log never see them"
)
ABOUT_WATCHED_READS = (
    "a program that watches a resource gets its plain GETs and LISTs of it live, since it may be checking"
    " before a step that cannot be undone. `plainReads: cached` on the entry makes them hits. Set it only if"
    " that program does no such check: a stale answer can make it adopt or delete the wrong objects"
)


def strictest(choices: Iterable[PlainReads]) -> PlainReads:
    return max(choices, key=get_args(PlainReads).index, default="auto")


class Freshness(NamedTuple):
    live: bool = False
    only_if_cached: bool = False
    max_age: int | None = None


@memoize_short
def parse_cache_control(header: bytes) -> Freshness:
    """RFC 9111. Unknown directives are ignored, the strictest repeat wins, and malformed means live."""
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


class Verb(StrEnum):
    GET = "get"
    LIST = "list"
    WATCH = "watch"


# For the hit path: in Python 3.11, looking up an enum's member costs as much as a call.
GET, LIST, WATCH = Verb.GET, Verb.LIST, Verb.WATCH

_EVERYTHING = Selector()


class Read(Struct, gc=False):
    verb: Verb
    target: Target
    query: Query
    freshness: Freshness
    form: Form | None
    selector: Selector = _EVERYTHING  # A GET has none.
    key: str = ""  # Only a GET has one.
    # Why no informer may answer, whatever it holds.
    bypass: Reason | None = None
    prefers_protobuf: bool = False
    # Its program watches these objects, and so has a copy of its own.
    is_watched: bool = False
    # The first word of its User-Agent.
    program: bytes | None = None

    def means_current_state(self, plain_reads: PlainReads) -> bool:
        """True for a GET or LIST with no version that its sender counts on being live."""
        if not (self.is_watched or plain_reads == "live" or self.target.resource.plural == "leases"):
            return False
        query, freshness = self.query, self.freshness
        if self.verb is WATCH or query.version is not None or query.page or freshness.only_if_cached:
            return False
        # A stale Lease elects two leaders.
        is_deliberate = self.target.resource.group_resource == LEASES or (
            self.is_watched and plain_reads == "auto"
        )
        return plain_reads == "live" or (is_deliberate and freshness.max_age is None)

    @property
    def scope(self) -> Scope:
        """The least that an informer must hold to answer it."""
        selector = self.selector._replace(namespace=self.target.namespace)
        return Scope(self.target.resource, selector, metadata_only=self.form is Form.METADATA)

    @property
    def wants_state(self) -> bool:
        """False for a watch that only continues from a version."""
        return self.verb is not WATCH or not self.query.version or bool(self.query.send_initial_events)

    @property
    def takes_any_newer_version(self) -> bool:
        """True if `resourceVersion` is a minimum here: neither an exact version nor a watch's start."""
        query = self.query
        if self.verb is LIST:
            return query.is_plain_list() and not query.continue_token
        return self.verb is GET or (query.is_plain_watch() and self.wants_state)


def misused_parameter(read: Read) -> Status | None:
    """For cachesvc's own parameters, which the apiserver would silently ignore."""
    if PREDICATE in read.query.params and (read.query.predicate is None or read.verb is not WATCH):
        return Status(400, f"{PREDICATE} is only for a watch, and takes {CHOICES}")
    return None


def parse_read(
    target: Target, query: Query, accept: Accept, freshness: Freshness, own_identity: bool
) -> Read:
    plain = query.understood and not target.odd
    if target.name and not target.legacy_watch:
        key = object_key(target.namespace, target.name)
        read = Read(GET, target, query, freshness, accept.for_get, _EVERYTHING, key)
    else:
        terms = query.fields
        if target.name:
            # The apiserver wants a selector beside a name to repeat that name.
            plain = plain and terms in ((), (Term(NAME, target.name),))
            terms = (Term(NAME, target.name),)
        selector = Selector(target.namespace, query.labels, terms, query.shard)
        if query.watch or target.legacy_watch:
            plain = plain and query.is_plain_watch()
            read = Read(WATCH, target, query, freshness, accept.for_watch, selector)
        else:
            plain = plain and query.is_plain_list()
            read = Read(LIST, target, query, freshness, accept.for_list, selector)
            read.prefers_protobuf = accept.prefers_protobuf

    if target.subresource:
        read.bypass = Reason.SUBRESOURCE
    elif not own_identity:
        read.bypass = Reason.OTHER_IDENTITY
    elif freshness.live:
        read.bypass = Reason.LIVE
    elif read.form is None:
        read.bypass = Reason.FORMAT
    elif not plain:
        read.bypass = Reason.PARAMETER
    return read
