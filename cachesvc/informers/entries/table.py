"""Turns entries from the config file and the admin API into wanted scopes, as their names resolve."""

import asyncio
import contextlib
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from cachesvc.config.errors import ConfigError
from cachesvc.config.schema import Config, ResourceConfig
from cachesvc.informers.entries.entry import Entry
from cachesvc.informers.entries.held_selections import HeldSelections
from cachesvc.informers.entries.names import Meanings, Vetting, may_be_custom
from cachesvc.informers.entries.namespaces import NAMESPACES
from cachesvc.informers.entries.tenants import Tenants
from cachesvc.informers.informer import State
from cachesvc.informers.registry.registry import Registry
from cachesvc.informers.registry.requests import ScopeRequest, Source
from cachesvc.kube import Resource, Scope
from cachesvc.kube.resources import ResourceName
from cachesvc.upstream.discovery import Discovery

_RESOLVE_INTERVAL = 2.0
# Adding an informer never waits longer for discovery. Its name resolves later if need be.
_ADD_TIMEOUT = 2.0
_HOLDS_PER_INFORMER = 8
# Each is looked at whenever a Namespace changes.
_MOST_HELD_SELECTIONS = 256


class NoRoomError(Exception):
    pass


class Added(NamedTuple):
    informer_ids: list[str]
    # In their place, for an entry with a selector or a merged view.
    selector_id: str | None = None


@dataclass(frozen=True)
class _Hold:
    """One holder's entry, for one namespace."""

    entry: ResourceConfig
    want: ScopeRequest
    # The id that the holder was told. The informer's changes if its name resolves only later.
    first_id: str

    @cached_property
    def key(self) -> tuple[str, str]:
        return self.want.holder, repr(self.entry)


class Declared:
    def __init__(self, registry: Registry, discovery: Discovery) -> None:
        self.tenants = Tenants(registry)
        self.held_selections = HeldSelections(
            lambda entry, holder: self.selection_of(entry, Source.API, holder)
        )
        self._registry = registry
        self._meanings = Meanings(discovery)
        self._file: Sequence[ResourceConfig] = ()
        self._file_wants: Counter[ScopeRequest] = Counter()
        # By the informer's id.
        self._holds: dict[str, dict[tuple[str, str], _Hold]] = {}
        self._held_names: Counter[ResourceName] = Counter()
        # The entries that the apiserver has confirmed, by their repr.
        self._vetted: set[str] = set()
        self.file_is_published = False

    async def run(self, entries: Sequence[ResourceConfig]) -> None:
        """Raises ConfigError for a mistake in `entries`, unless a reload has replaced them."""
        self._file = starting = list(filter(_needs_no_discovery, entries))
        self._publish_file()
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
            elif self._names_to_resolve():
                await self._registry.shared.refused_turns.wait("names")
                await self._meanings.resolve_some(self._names_to_resolve())
            self._publish_new_meanings()
            await asyncio.sleep(_RESOLVE_INTERVAL)

    def vetting_of(self, entries: Sequence[ResourceConfig]) -> Vetting:
        async def vet() -> bool:
            # An entry that runs is not judged again: its CRD may have gone since.
            known = self._vetted.intersection(map(repr, self._file))
            if confirmed := await self._meanings.vet(
                [entry for entry in entries if repr(entry) not in known]
            ):
                self._vetted = known.union(map(repr, entries))
            return confirmed

        return Vetting(vet)

    def swaps_names(self, entries: Sequence[ResourceConfig]) -> bool:
        known, names = ({entry.resource for entry in each} for each in (self._file, entries))
        return not (known <= names or names <= known)

    def check_room(self, config: Config) -> None:
        """Raises ConfigError if this file would pass its maxInformers, beside the other sources."""
        wants = (want for entry in config.entries for want in self._wants(entry, Source.FILE, ""))
        own = {want.scope.id for want in wants if want.is_counted}
        if any(self.selection_of(entry).selector is not None for entry in config.entries):
            own.add(NAMESPACES.id)
        others = {
            informer_id
            for informer_id, each in self._registry.registered.items()
            if any(want.source is not Source.FILE and want.is_counted for want in each.wants)
        } - own
        if len(own) + len(others) > config.max_informers:
            raise ConfigError(
                f"maxInformers: the file's {len(own)} and {len(others)} from the admin API or onDemand"
                f" would exceed {config.max_informers}; raise it, or remove some and send SIGHUP"
            )

    def replace_file(self, entries: Sequence[ResourceConfig]) -> None:
        self._file, self.file_is_published = entries, True
        self._publish_file()
        self._registry.changes.wake()

    async def add(self, entry: ResourceConfig, holder: str) -> Added:
        try:
            entry = entry.with_defaults(self._registry.config.defaults)
        except ValueError as error:
            raise ConfigError(str(error)) from None
        is_plain = _needs_no_discovery(entry) and not entry.resource.other_reading
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ADD_TIMEOUT / (8 if is_plain else 1)):
                await self._meanings.vet([entry])
        self._publish_new_meanings()
        if (selection := self.selection_of(entry, Source.API, holder)).config.has_members:
            return self._add_selection(entry, selection)
        parts, wants = self._parts_of(entry), self._wants(entry, Source.API, holder)
        holds = [_Hold(part, want, want.scope.id) for part, want in zip(parts, wants, strict=True)]
        new = [hold for hold in holds if hold.key not in self._holds.get(hold.first_id, ())]
        limit, held = self._registry.config.max_informers, self._held_names.total()
        if not self._registry.has_room_for(want.scope for want in wants):
            raise NoRoomError(f"this would exceed maxInformers ({limit}); remove some, or raise it")
        if new and held + len(new) > _HOLDS_PER_INFORMER * limit:
            raise NoRoomError(f"there are already {held} holds on informers; raise maxInformers")
        self._update_holds(add=new)
        return Added([hold.first_id for hold in holds])

    def release(self, informer_id: str, holder: str | None) -> None:
        """Drops one holder's hold, or with None all of them."""
        holds = self._holds.get(informer_id, {}).values()
        self._update_holds(remove=[hold for hold in holds if holder in (None, hold.want.holder)])

    def release_selection(self, selection_id: str, holder: str | None) -> None:
        self.held_selections.release(selection_id, holder)
        self.tenants.replace(Source.API, self.held_selections.selections)

    def selection_of(self, entry: ResourceConfig, source: Source = Source.FILE, holder: str = "") -> Entry:
        return Entry(self._meanings.placed(entry), self._meanings.resource_of(entry.resource), source, holder)

    def would_merge(self, resource: Resource) -> bool:
        """True if an entry would merge this cluster-scoped resource, should its CRD become namespaced."""
        entries = (
            (*self._file, *(hold.entry for hold in self._all_holds())) if may_be_custom(resource) else ()
        )
        return any(
            each.merges
            and self._meanings.resource_of(each.resource).group_resource == resource.group_resource
            for each in entries
        )

    def note_namespaced(self, resource: Resource) -> None:
        self._meanings.note_namespaced(resource)
        self._publish_new_meanings()

    def current_id(self, informer_id: str) -> str:
        if informer_id in self._registry.registered:
            return informer_id
        renamed = (hold.want.scope.id for hold in self._all_holds() if hold.first_id == informer_id)
        return next(renamed, informer_id)

    def _add_selection(self, entry: ResourceConfig, selection: Entry) -> Added:
        held = self.held_selections
        if len(held) >= _MOST_HELD_SELECTIONS and not held.holds(entry, selection.holder):
            raise NoRoomError(f"there are already {len(held)} holds on selectors; remove some")
        held.add(entry, selection.holder)
        self.tenants.replace(Source.API, held.selections)
        return Added([], selection.id)

    def _parts_of(self, entry: ResourceConfig) -> list[ResourceConfig]:
        """An entry for each of its scopes."""
        names = (scope.selector.namespace for scope in self._scopes_of(entry))
        return [entry.model_copy(update={"namespaces": [name]}) if name else entry for name in names]

    def _scopes_of(self, entry: ResourceConfig) -> list[Scope]:
        return self._meanings.placed(entry).scopes(self._meanings.resource_of(entry.resource))

    def _wants(
        self, entry: ResourceConfig, source: Source, holder: str, forwardable: bool = True
    ) -> list[ScopeRequest]:
        return [
            ScopeRequest(
                scope,
                source,
                holder,
                frozenset(entry.indexes),
                trusts_absence=entry.not_found == "trust",
                required=source is Source.FILE and not entry.optional,
                may_be_forwarded=forwardable,
                is_counted=not self._meanings.placed(entry).has_members,
                plain_reads=entry.plain_reads,
                unchanged_writes=entry.unchanged_writes,
            )
            for scope in self._scopes_of(entry)
        ]

    def _all_holds(self) -> list[_Hold]:
        return [hold for holds in self._holds.values() for hold in holds.values()]

    def _update_holds(self, add: Sequence[_Hold] = (), remove: Sequence[_Hold] = ()) -> None:
        for hold in remove:
            del self._holds[hold.want.scope.id][hold.key]
            if not self._holds[hold.want.scope.id]:
                del self._holds[hold.want.scope.id]
        for hold in add:
            self._holds.setdefault(hold.want.scope.id, {})[hold.key] = hold
        self._held_names.update(hold.entry.resource for hold in add)
        self._held_names -= Counter(hold.entry.resource for hold in remove)
        self._registry.update([hold.want for hold in add], [hold.want for hold in remove])

    def _publish_file(self) -> None:
        # The entries that are not under `resources` are queues' sources.
        queued = Counter(map(repr, self._file)) - Counter(map(repr, self._registry.config.resources))
        wants = (self._wants(entry, Source.FILE, "", repr(entry) not in queued) for entry in self._file)
        before, self._file_wants = self._file_wants, Counter(itertools.chain(*wants))
        self._registry.update((self._file_wants - before).elements(), (before - self._file_wants).elements())
        selections = map(self.selection_of, self._file)
        self.tenants.replace(Source.FILE, (each for each in selections if each.config.has_members))

    def _publish_new_meanings(self) -> None:
        renamed = self._meanings.take_changes()
        if any(entry.resource in renamed for entry in self._file):
            self._publish_file()
        if not renamed.isdisjoint(self._held_names):
            old = [hold for hold in self._all_holds() if hold.entry.resource in renamed]
            self._update_holds([new for hold in old for new in self._renewed(hold)], old)
        if renamed:
            self.tenants.replace(Source.API, self.held_selections.selections)

    def _renewed(self, hold: _Hold) -> list[_Hold]:
        """Under its name's new meaning, by which `defaults` may give it namespaces or members."""
        entry, holder = hold.entry, hold.want.holder
        if self._meanings.placed(entry).has_members:
            self.held_selections.add(entry, holder)
            return []
        parts = zip(self._parts_of(entry), self._wants(entry, Source.API, holder), strict=True)
        return [replace(hold, entry=part, want=want) for part, want in parts]

    def _names_to_resolve(self) -> set[ResourceName]:
        missing = {it.scope.resource for it in self._registry.refused if it.health.state is State.MISSING}
        entries = (*self._file, *self.held_selections.entries)
        names = {entry.resource for entry in entries}
        # While such an entry has no member, no informer would find its resource missing.
        lacking = {it.config.resource for it, members in self.tenants.entries.items() if not members.wants}
        selecting = {it.resource for it in entries if it.depends_on_being_namespaced} & lacking
        unsettled = self._meanings.unsettled(names.union(self._held_names), missing)
        return unsettled | self._meanings.unconfirmed(selecting)


def _needs_no_discovery(entry: ResourceConfig) -> bool:
    return entry.resource.in_full and not entry.depends_on_being_namespaced
