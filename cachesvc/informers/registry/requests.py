"""Who asks for a scope, and what they ask of its informer."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from operator import attrgetter

from cachesvc.config.resources import UnchangedWrites
from cachesvc.config.schema import Config
from cachesvc.informers.informer.informer import Informer, Settings
from cachesvc.kube import Scope
from cachesvc.kube.request import PlainReads, strictest

_wish_of = attrgetter("indexes", "trusts_absence", "plain_reads", "unchanged_writes")


class Source(StrEnum):
    FILE = "file"
    API = "api"
    ON_DEMAND = "on-demand"


@dataclass(frozen=True)
class ScopeRequest:
    scope: Scope
    source: Source
    holder: str = ""
    indexes: frozenset[str] = frozenset()
    trusts_absence: bool = False
    # Readiness waits for it.
    required: bool = False
    # The apiserver can stand in for it, which it cannot for a queue's source or a merged view.
    may_be_forwarded: bool = True
    # The id of the entry with a selector or a merged view for whose sake it is requested.
    member_of: str = ""
    # Towards maxInformers. An entry with members is bounded by memory instead.
    is_counted: bool = True
    # What a read has started follows `defaults`, across reloads too.
    plain_reads: PlainReads | None = None
    unchanged_writes: UnchangedWrites | None = None


@dataclass(frozen=True)
class Registration:
    """A requested scope, and the informer that serves it: its own or a wider one."""

    scope: Scope
    # In the order of `Source`.
    requests: list[ScopeRequest]
    informer: Informer

    @property
    def is_required(self) -> bool:
        return any(request.required for request in self.requests)

    @property
    def is_shared(self) -> bool:
        return self.informer.scope != self.scope


class Served:
    """The scopes that one informer serves. Thousands of them make only a few different wishes."""

    def __init__(self) -> None:
        self.requests: dict[Scope, list[ScopeRequest]] = {}
        self._wishes: Counter[tuple[object, ...]] = Counter()

    def put(self, scope: Scope, requests: list[ScopeRequest]) -> None:
        """With no requests, it no longer serves the scope."""
        self._wishes.update(map(_wish_of, requests))
        self._wishes -= Counter(map(_wish_of, self.requests.pop(scope, ())))
        if requests:
            self.requests[scope] = requests

    def settings(self, config: Config) -> Settings:
        """Where sharers disagree, the safer value wins."""
        indexes, trusts_absence, plain_reads, unchanged_writes = zip(*self._wishes, strict=True)
        defaults = config.defaults
        return Settings(
            frozenset().union(*indexes),
            trusts_absence=all(trusts_absence),
            max_staleness=config.max_staleness,
            idle_timeout=config.watch_idle_timeout,
            plain_reads=strictest(each or defaults.plain_reads for each in plain_reads),
            skips_unchanged_writes=all(
                (it or defaults.unchanged_writes) == "skip" for it in unchanged_writes
            ),
        )
