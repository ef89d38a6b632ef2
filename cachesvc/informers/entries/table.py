"""Every entry, whether the config file, the admin API or a read asked for it."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from cachesvc import clock
from cachesvc.config.errors import ConfigError
from cachesvc.config.schema import Config, ResourceConfig
from cachesvc.informers.entries.entry import Entry
from cachesvc.informers.entries.names import RECHECK_INTERVAL, ResolvedNames, Validation
from cachesvc.informers.entries.tenants import Tenants
from cachesvc.informers.informer import State
from cachesvc.informers.registry.registry import Registry
from cachesvc.informers.registry.requests import ScopeRequest, Source
from cachesvc.kube import Resource
from cachesvc.kube.paths import Target
from cachesvc.kube.resources import ResourceName
from cachesvc.upstream.discovery import may_be_custom

_RETRY_INTERVAL = 2.0
# Adding an informer never waits longer for discovery. Its name resolves later if need be.
_ADD_TIMEOUT = 2.0
_HOLDS_PER_INFORMER = 8
# Each is looked at whenever a Namespace changes.
_MOST_HELD_SELECTORS = 256


class NoRoomError(Exception):
    pass


class OwnedByFileError(Exception):
    pass


class Added(NamedTuple):
    informer_ids: list[str]
    # In their place, for an entry with a selector or a merged view.
    selector_id: str | None = None


class Table:
    """The registry gets each entry's fixed members, and `tenants` those that come and go."""

    def __init__(self, registry: Registry, on_mistake: Callable[[ConfigError], None] | None) -> None:
        """With `on_mistake`, a mistake found in the first file ends nothing, and its entry is `missing`."""
        self.tenants = Tenants(registry)
        self.file_is_published = False
        self._on_mistake = on_mistake
        self.registry = registry
        self._names = ResolvedNames(registry.shared.discovery, self._follow_names)
        self._by_id: dict[str, dict[Entry, None]] = {}
        # The admin API's entries, by whether they have members.
        self._holds: Counter[bool] = Counter()
        # Its entries and the file's, by their name and whether they merge it if it is namespaced.
        self._uses: Counter[tuple[ResourceName, bool]] = Counter()
        self._file: Sequence[ResourceConfig] = ()
        # The file's entries that the apiserver has confirmed, by their repr.
        self._validated: set[str] = set()

    def __contains__(self, entry: Entry) -> bool:
        return entry in self._by_id.get(entry.id, ())

    def entries(self, source: Source) -> Iterator[Entry]:
        return (each for alike in self._by_id.values() for each in alike if each.source is source)

    def with_id(self, entry_id: str) -> Iterable[Entry]:
        return self._by_id.get(entry_id, ())

    def current_id(self, entry_id: str) -> str:
        """An id that a holder was told stays good when its name comes to mean another resource."""
        if entry_id in self._by_id or entry_id in self.registry.registered:
            return entry_id
        return next((each.id for each in self.entries(Source.API) if each.first_id == entry_id), entry_id)

    def entry_of(
        self, config: ResourceConfig, source: Source = Source.FILE, holder: str = "", first_id: str = ""
    ) -> Entry:
        names, name = self._names, config.resource
        return Entry(config, names.resource_of(name), source, holder, names.may_be_namespaced(name), first_id)

    def update(self, add: Iterable[Entry] = (), remove: Iterable[Entry] = ()) -> None:
        """One that is in both stays."""
        wanted = dict.fromkeys(add)
        added = [each for each in wanted if each not in self]
        removed = [each for each in dict.fromkeys(remove) if each not in wanted and each in self]
        for entry in added:
            self._by_id.setdefault(entry.id, {})[entry] = None
            self._count(entry, 1)
        for entry in removed:
            del self._by_id[entry.id][entry]
            self._count(entry, -1)
            if not self._by_id[entry.id]:
                del self._by_id[entry.id]
        self.registry.update(_fixed_requests(added), _fixed_requests(removed))
        self.tenants.update(_with_members(added), _with_members(removed))

    def _count(self, entry: Entry, step: int) -> None:
        if entry.source is Source.API:
            self._holds[entry.config.has_members] += step
        if entry.source is not Source.ON_DEMAND:
            self._uses += Counter({(entry.given.resource, entry.given.merges): step})

    # The config file.

    def replace_file(self, configs: Sequence[ResourceConfig]) -> None:
        self._set_file(configs)
        self.file_is_published = True
        self.registry.changes.wake()

    def validation_of(self, configs: Sequence[ResourceConfig]) -> Validation:
        async def validate() -> bool:
            # An entry that runs is not judged again: its CRD may have gone since.
            known = self._validated.intersection(map(repr, self._file))
            if confirmed := await self._names.validate([it for it in configs if repr(it) not in known]):
                self._validated = known.union(map(repr, configs))
            return confirmed

        return Validation(validate)

    def swaps_names(self, configs: Sequence[ResourceConfig]) -> bool:
        known, names = ({config.resource for config in each} for each in (self._file, configs))
        return not (known <= names or names <= known)

    def check_room(self, config: Config) -> None:
        """Raises ConfigError if this file would pass its maxInformers, beside the other sources."""
        own = {it.scope.id for it in _fixed_requests(map(self.entry_of, config.entries)) if it.is_counted}
        others = {
            informer_id
            for informer_id, each in self.registry.registered.items()
            if any(it.source is not Source.FILE and it.is_counted for it in each.requests)
        } - own
        if len(own) + len(others) > config.max_informers:
            raise ConfigError(
                f"maxInformers: the file's {len(own)} and {len(others)} from the admin API or onDemand"
                f" would exceed {config.max_informers}; raise it, or remove some and send SIGHUP"
            )

    # The admin API.

    async def add(self, config: ResourceConfig, holder: str) -> Added:
        try:
            config = config.with_defaults(self.registry.config.defaults)
        except ValueError as error:
            raise ConfigError(str(error)) from None
        is_plain = _needs_no_discovery(config) and not config.resource.other_reading
        may_be_new = config.resource.may_come_later or not config.resource.in_full
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ADD_TIMEOUT / (8 if is_plain else 1)):
                await self._names.validate([config], since=clock.now() if may_be_new else None)
        entries = self._held_parts(config, holder)
        has_members = bool(_with_members(entries))
        limit, held = self.registry.config.max_informers, self._holds[has_members]
        if not (has_members or self.registry.has_room_for(it.scope for it in _fixed_requests(entries))):
            raise NoRoomError(f"this would exceed maxInformers ({limit}); remove some, or raise it")
        new = sum(each not in self for each in entries)
        if new and has_members and held + new > _MOST_HELD_SELECTORS:
            raise NoRoomError(f"there are already {held} holds on selectors; remove some")
        if new and not has_members and held + new > _HOLDS_PER_INFORMER * limit:
            raise NoRoomError(f"there are already {held} holds on informers; raise maxInformers")
        self.update(add=entries)
        return Added([], entries[0].id) if has_members else Added([each.id for each in entries])

    def remove(self, entry_id: str, holder: str | None) -> None:
        """For an informer or a selector. Releases one holder's hold or, with None, all of them."""
        found, entries = self.registry.registered.get(entry_id), list(self.with_id(entry_id))
        owners = [(it.source, it.holder) for it in (found.requests if found else entries)]
        if (Source.API, holder) not in owners:
            if (Source.FILE, "") in owners:
                name = found.scope if found else entry_id
                raise OwnedByFileError(f"the configuration owns {name}; remove it there")
            if found and (parent := next((it.member_of for it in found.requests if it.member_of), "")):
                raise OwnedByFileError(
                    f"the entry {parent} needs {found.scope}; remove that under /selectors"
                )
        self.update(remove=[each for each in entries if holder in (None, each.holder)])

    # Names, whose meanings change as CRDs come and go.

    async def run(self) -> None:
        """Raises ConfigError for a mistake in the first file, unless a reload has replaced it."""
        await asyncio.gather(self._start(self.registry.config.entries), self._keep_resolving())

    def may_yet_cover(self, target: Target) -> bool:
        """True while an entry waits for discovery or the Namespaces, and may then get an informer for it."""
        if self.file_is_published:
            return self.tenants.may_yet_select(target.resource, target.namespace)
        names = (each.resource for each in self.registry.config.entries)
        return any(not name.in_full or name.best_guess == target.resource for name in names)

    def would_merge(self, resource: Resource) -> bool:
        """True if an entry would merge this cluster-scoped resource, should its CRD become namespaced."""
        merged = (self._names.resource_of(name).group_resource for name, merges in self._uses if merges)
        return may_be_custom(resource) and resource.group_resource in merged

    def note_namespaced(self, resource: Resource) -> None:
        self._names.note_namespaced(resource)

    async def _start(self, configs: Sequence[ResourceConfig]) -> None:
        self._set_file(early := list(filter(_needs_no_discovery, configs)))
        validation = self.validation_of(configs)
        while self._file is early or self._file is configs:
            try:
                confirmed = await validation.confirm()
            except ConfigError as mistake:
                if not (self._file is early or self._file is configs):
                    return
                if self._on_mistake is None:
                    raise
                self._on_mistake(mistake)
                confirmed = True
            if self._file is early:
                self.replace_file(configs)
            if confirmed:
                return
            await asyncio.sleep(_RETRY_INTERVAL)

    async def _keep_resolving(self) -> None:
        while True:
            await asyncio.sleep(_RETRY_INTERVAL)
            if self.file_is_published and self._names_to_resolve():
                await self.registry.shared.refused.acquire("names")
                await self._names.resolve_some(self._names_to_resolve())
            else:
                await self.registry.changes.wait(RECHECK_INTERVAL)

    def _names_to_resolve(self) -> set[ResourceName]:
        missing = {it.scope.resource for it in self.registry.refused if it.health.state is State.MISSING}
        names = {name for name, _ in self._uses}
        empty = (each.given for each, members in self.tenants.entries.items() if not members.requests)
        unwatched = {each.resource for each in empty if each.depends_on_being_namespaced}
        return self._names.unsettled(names, missing, unwatched)

    def _follow_names(self, renamed: set[ResourceName]) -> None:
        old = [each for each in self.entries(Source.API) if each.given.resource in renamed]
        new = (self._held_parts(each.given, each.holder, each.first_id or each.id) for each in old)
        self.update([part for parts in new for part in parts], old)
        if any(each.resource in renamed for each in self._file):
            self._set_file(self._file)

    def _set_file(self, configs: Sequence[ResourceConfig]) -> None:
        self._file = configs
        self.update(map(self.entry_of, configs), list(self.entries(Source.FILE)))
        self.tenants.announce_entries()  # Queues follow plain entries too.

    def _held_parts(self, config: ResourceConfig, holder: str, first_id: str = "") -> list[Entry]:
        """Each fixed namespace is held on its own, unless they are followed as a set."""
        whole = self.entry_of(config, Source.API, holder, first_id)
        if whole.config.has_members or whole.config.is_cluster_wide:
            return [whole]
        parts = (config.model_copy(update={"namespaces": [name]}) for name in whole.named)
        return [self.entry_of(each, Source.API, holder, first_id) for each in parts]


def _fixed_requests(entries: Iterable[Entry]) -> list[ScopeRequest]:
    return [request for entry in entries for request in entry.fixed_requests]


def _with_members(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.config.has_members]


def _needs_no_discovery(config: ResourceConfig) -> bool:
    return config.resource.in_full and not config.depends_on_being_namespaced
