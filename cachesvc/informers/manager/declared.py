"""Turns entries from the config file and the admin API into wanted scopes, as their names resolve."""

import asyncio
import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from cachesvc.config.errors import ConfigError
from cachesvc.config.schema import Config, ResourceConfig
from cachesvc.informers.informer import State
from cachesvc.informers.manager.registry import Registry, Source, Want
from cachesvc.informers.manager.vetting import Vetting
from cachesvc.kube import Scope
from cachesvc.kube.resources import Resource, ResourceInfo, ResourceName
from cachesvc.upstream.discovery import Discovery, NotServedError

_RESOLVE_INTERVAL = 2.0
# Adding an informer never waits longer for discovery. Its name resolves later if need be.
_ADD_TIMEOUT = 2.0
_HOLDS_PER_INFORMER = 8


class NoRoomError(Exception):
    pass


@dataclass(frozen=True)
class _Hold:
    """One holder's entry, for one namespace."""

    entry: ResourceConfig
    holder: str
    # The id that the holder was told. The informer's changes if its name resolves only later.
    first_id: str = field(compare=False)


class Declared:
    def __init__(self, registry: Registry, discovery: Discovery) -> None:
        self._registry = registry
        self._discovery = discovery
        self._file: Sequence[ResourceConfig] = ()
        self._holds: list[_Hold] = []
        self._resolved: dict[ResourceName, Resource] = {}
        self._published: dict[ResourceName, Resource] = {}
        # The entries that the apiserver has confirmed, by their repr.
        self._vetted: set[str] = set()
        self.file_is_published = False

    async def run(self, entries: Sequence[ResourceConfig]) -> None:
        """Raises ConfigError for a mistake in `entries`, unless a reload has replaced them."""
        self._file = starting = [entry for entry in entries if entry.resource.in_full]
        self._publish()
        vetting = self.vetting_of(entries)
        while True:
            try:
                if self._file is starting or self._file is entries:
                    await vetting.confirm()
            except ConfigError:
                if self._file is starting or self._file is entries:
                    raise
            if self._file is starting:
                self.replace_file(entries)
            elif unsettled := self._unsettled_names():
                await self._resolve(unsettled)
            if self._resolved != self._published:
                self._publish()
            await asyncio.sleep(_RESOLVE_INTERVAL)

    def vetting_of(self, entries: Sequence[ResourceConfig]) -> Vetting:
        async def vet() -> bool:
            # An entry that runs is not judged again: its CRD may have gone since.
            known = self._vetted.intersection(map(repr, self._file))
            if confirmed := await self._vet([entry for entry in entries if repr(entry) not in known]):
                self._vetted = known.union(map(repr, entries))
            return confirmed

        return Vetting(vet)

    def swaps_names(self, entries: Sequence[ResourceConfig]) -> bool:
        known, names = ({entry.resource for entry in each} for each in (self._file, entries))
        return not (known <= names or names <= known)

    def check_room(self, config: Config) -> None:
        """Raises ConfigError if this file would pass its maxInformers, beside the other sources."""
        own = {scope.id for entry in config.entries for scope in self._scopes(entry)}
        others = {
            informer_id
            for informer_id, each in self._registry.registered.items()
            if any(want.source is not Source.FILE for want in each.wants)
        } - own
        if len(own) + len(others) > config.max_informers:
            raise ConfigError(
                f"maxInformers: the file's {len(own)} and {len(others)} from the admin API or onDemand"
                f" would exceed {config.max_informers}; raise it, or remove some and send SIGHUP"
            )

    def replace_file(self, entries: Sequence[ResourceConfig]) -> None:
        self._file, self.file_is_published = entries, True
        self._publish()

    async def add(self, entry: ResourceConfig, holder: str) -> list[str]:
        """Returns the informers' ids."""
        is_plain = entry.resource.in_full and not entry.resource.other_reading
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._vet([entry]), _ADD_TIMEOUT / (8 if is_plain else 1))
        parts = [entry.model_copy(update={"namespaces": [name]}) for name in entry.namespaces] or [entry]
        scopes = self._scopes(entry)
        holds = [_Hold(part, holder, scope.id) for part, scope in zip(parts, scopes, strict=True)]
        new = [hold for hold in holds if hold not in self._holds]
        limit = self._registry.config.max_informers
        if not self._registry.has_room_for(scopes):
            raise NoRoomError(f"this would exceed maxInformers ({limit}); remove some, or raise it")
        if new and len(self._holds) + len(new) > _HOLDS_PER_INFORMER * limit:
            raise NoRoomError(f"there are already {len(self._holds)} holds on informers; raise maxInformers")
        self._holds += new
        self._publish()
        return [scope.id for scope in scopes]

    def release(self, informer_id: str, holder: str | None) -> None:
        """Drops one holder's hold, or with None all of them."""
        self._holds = [
            hold
            for hold in self._holds
            if self._scopes(hold.entry)[0].id != informer_id or holder not in (None, hold.holder)
        ]
        self._publish()

    def current_id(self, informer_id: str) -> str:
        if informer_id in self._registry.registered:
            return informer_id
        renamed = (self._scopes(hold.entry)[0].id for hold in self._holds if hold.first_id == informer_id)
        return next(renamed, informer_id)

    def _scopes(self, entry: ResourceConfig) -> list[Scope]:
        return entry.scopes(self._resolved.get(entry.resource, entry.resource.best_guess))

    def _entries(self) -> list[ResourceConfig]:
        return [*self._file, *(hold.entry for hold in self._holds)]

    def _publish(self) -> None:
        def wants(entry: ResourceConfig, source: Source, holder: str = "") -> Iterable[Want]:
            required = source is Source.FILE and not entry.optional
            for scope in self._scopes(entry):
                yield Want(
                    scope, source, holder, frozenset(entry.indexes), entry.not_found == "trust", required
                )

        self._published = dict(self._resolved)
        self._registry.want(Source.FILE, [want for entry in self._file for want in wants(entry, Source.FILE)])
        self._registry.want(
            Source.API,
            [want for hold in self._holds for want in wants(hold.entry, Source.API, hold.holder)],
        )

    def _unsettled_names(self) -> set[ResourceName]:
        """Those that a CRD, or a change of its versions, may give another meaning."""
        registered = self._registry.registered.values()
        missing = {each.scope.resource for each in registered if each.informer.health.state is State.MISSING}
        names = {entry.resource for entry in self._entries()}
        self._resolved = {name: resource for name, resource in self._resolved.items() if name in names}
        return {
            name
            for name in names
            if self._resolved.get(name, name.best_guess) in missing
            or not (name.in_full or name in self._resolved)
        }

    async def _vet(self, entries: Sequence[ResourceConfig]) -> bool:
        """False if the apiserver could not say."""
        answers = await self._resolve({entry.resource for entry in entries})
        for entry in entries:
            answer = answers.get(entry.resource)
            if isinstance(answer, NotServedError) and not (entry.optional or entry.resource.may_come_later):
                raise ConfigError(f"resource: {answer}")
            if isinstance(answer, ResourceInfo) and entry.namespaces and not answer.namespaced:
                raise ConfigError(
                    f"namespaces: {answer.resource} is cluster-scoped; remove them from its entry"
                )
        return all(entry.resource in answers for entry in entries)

    async def _resolve(self, names: set[ResourceName]) -> dict[ResourceName, ResourceInfo | NotServedError]:
        answers = await self._discovery.resolve_all(names)
        self._resolved |= {
            name: info.resource for name, info in answers.items() if isinstance(info, ResourceInfo)
        }
        return answers
