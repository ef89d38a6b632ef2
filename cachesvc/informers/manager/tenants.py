"""Keeps each entry's members in step with the Namespaces, and lets a namespace into all views at once.

It works as a controller does: a change marks the namespaces that it may affect, and each is reconciled alone.
"""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator
from typing import Protocol

from cachesvc import clock
from cachesvc.informers.informer import Health, State
from cachesvc.informers.manager.feed import serving_informer
from cachesvc.informers.manager.namespaces import Namespaces
from cachesvc.informers.manager.registry import Registry
from cachesvc.informers.manager.room import Room
from cachesvc.informers.manager.selections import Members, Selection
from cachesvc.informers.manager.wants import Source
from cachesvc.kube import Scope

FIRST_MEMBERS_TIMEOUT = 30.0
# At most this much of it passes before the first has entered, so that an outage cannot use it up.
_FIRST_ENTRY_ALLOWANCE = 5.0
# One timer looks at all the members that are loading, so that none needs a task.
_POLL = 0.05
_TIDY_INTERVAL = 0.25


class Listener(Protocol):
    def note_entries(self) -> None:
        """An entry has come or gone, or is no longer starting."""

    def note_namespace(self, namespace: str) -> None:
        """It may have entered or left. Every listener hears of it before any read is answered."""

    def tidy(self, now: float) -> None:
        """Called several times a second, so that no listener needs a timer."""


class Tenants:
    def __init__(self, registry: Registry) -> None:
        self._has_work = asyncio.Event()
        self.namespaces = Namespaces(registry, self._has_work.set)
        self.entries: dict[Selection, Members] = {}
        self.listeners: list[Listener] = []
        self._registry = registry
        self._marked: dict[str, None] = {}
        # By namespace: the scopes that have yet to load there.
        self._loading: dict[str, list[Scope]] = {}
        self._knew_namespaces = False
        self._room = Room(registry)
        self._tidied_at = 0.0

    def replace(self, source: Source, selections: Iterable[Selection]) -> None:
        current = [each for each, members in self.entries.items() if not members.is_retired]
        wanted = dict.fromkeys([*(each for each in current if each.source is not source), *selections])
        if wanted.keys() != set(current):
            self.entries |= {each: Members(each) for each in wanted if each not in self.entries}
            for selection, members in self.entries.items():
                members.is_retired = selection not in wanted
            self.namespaces.serve(self.entries)
            self._mark_all()
            self._announce_entries()
            self._has_work.set()

    def is_ready(self) -> bool:
        """A refused member holds nothing back. One that does not fit does, if it cannot be forwarded."""
        is_starting = any(each.is_starting and each.selection.is_required for each in self.entries.values())
        return not is_starting and not self.has_oversized_member()

    def has_oversized_member(self) -> bool:
        """Of a required entry that the apiserver cannot stand in for."""
        return any(
            self.health_of(want.scope).state is State.OVERSIZED and not want.may_be_forwarded
            for each in self.entries.values()
            if each.selection.is_required
            for want in each.wants.values()
        )

    def health_of(self, scope: Scope) -> Health:
        found = self._registry.registered.get(scope.id)
        # The refusal of a wider informer says nothing of this scope, which is about to get its own.
        if found is None or (found.is_shared and found.informer.health.refused):
            return Health(State.SYNCING)
        return found.informer.health

    def holdup_of(self, members: Members, namespace: str) -> tuple[Scope, Health] | None:
        """For one that waits to enter: the informer that keeps it out. None if it has no room for one."""
        others = (
            each for each in self.entries.values() if each.selection.is_required and each is not members
        )
        holdups = []
        for each in (members, *others):
            if namespace in each.left_out:
                return None
            if namespace in each.wants and namespace not in each.entered:
                holdups.append((scope := each.wants[namespace].scope, self.health_of(scope)))
        return max(holdups, key=lambda each: _gravity(each[1]))

    def missing_for(self, members: Members) -> tuple[Scope, Health] | None:
        """While no namespace has entered: a resource that keeps them out because the cluster lacks it."""
        if members.entered or not members.wants:
            return None
        holdup = self.holdup_of(members, next(iter(members.wants)))  # It is missing in every namespace alike.
        return holdup if holdup and holdup[1].state is State.MISSING else None

    async def run(self) -> None:
        while True:
            self._has_work.clear()
            await clock.run_in_turns(self._work())
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL if self.entries else None):
                    await self._has_work.wait()

    def _work(self) -> Iterator[None]:
        yield from self.namespaces.catch_up(self._mark)
        if self.namespaces.are_known != self._knew_namespaces:
            self._knew_namespaces = self.namespaces.are_known
            self._mark_all()
        self._mark_left_out()
        for namespace, scopes in self._loading.items():
            if any(serving_informer(self._registry, scope) for scope in scopes):
                self._mark(namespace)
        while self._marked:
            del self._marked[namespace := next(iter(self._marked))]
            self._reconcile(namespace)
            yield
            if not self._marked:  # An entry must not start without those for which another has made room.
                self._mark_left_out()
        self._review_entries()
        if clock.now() - self._tidied_at > _TIDY_INTERVAL:
            self._tidied_at = clock.now()
            for listener in list(self.listeners):
                listener.tidy(self._tidied_at)
                yield

    def _mark(self, namespace: str) -> None:
        self._marked[namespace] = None

    def _mark_left_out(self) -> None:
        if self._room.has_grown():
            left_out = (name for each in self.entries.values() for name in each.left_out)
            self._marked |= dict.fromkeys(sorted(left_out))

    def _mark_all(self) -> None:
        own = (name for each in self.entries.values() for name in (*each.selection.named, *each.wants))
        self._marked |= dict.fromkeys([*own, *sorted(self.namespaces.names)])

    def _is_undecided(self, members: Members) -> bool:
        return members.selection.selector is not None and not (self._knew_namespaces or members.is_retired)

    def _selects(self, members: Members, namespace: str) -> bool:
        selection = members.selection
        if members.is_retired:  # An entry in its place may yet select the same namespace.
            heirs = (each for each in self.entries.values() if each.selection.scope == selection.scope)
            return namespace in members.wants and any(map(self._is_undecided, heirs))
        return namespace in selection.named or self.namespaces.matches(selection.selector, namespace)

    def _reconcile(self, namespace: str) -> None:
        selecting = [each for each in self.entries.values() if self._selects(each, namespace)]
        leaving = [
            each for each in self.entries.values() if each.includes(namespace) and each not in selecting
        ]
        self._room.want(namespace, [each for each in selecting if namespace not in each.wants])
        changed = self._admit(namespace, [each for each in selecting if each.includes(namespace)])
        unwanted = [each.wants.pop(namespace) for each in leaving if namespace in each.wants]
        for each in leaving:
            each.entered.discard(namespace)
            each.left_out.discard(namespace)
        if changed or leaving:
            for listener in list(self.listeners):
                listener.note_namespace(namespace)
        if unwanted:
            self._registry.update(remove=unwanted)

    def _admit(self, namespace: str, selecting: list[Members]) -> bool:
        """True if it entered anywhere."""
        outside = [each for each in selecting if namespace not in each.entered]
        scopes = {each: each.wants[namespace].scope for each in outside if namespace in each.wants}
        loaded = [each for each, scope in scopes.items() if serving_informer(self._registry, scope)]
        must_wait = any(each.selection.is_required and each not in loaded for each in outside) or any(
            each.selection.is_required and self._is_undecided(each) for each in self.entries.values()
        )
        # An entry that is edited goes on where its former self was.
        shown = {each.selection.scope for each in self.entries.values() if namespace in each.entered}
        entering = [it for it in scopes if it.selection.scope in shown or (it in loaded and not must_wait)]
        for each in entering:
            each.entered.add(namespace)
        self._loading[namespace] = [scope for it, scope in scopes.items() if it not in (*loaded, *entering)]
        if not self._loading[namespace]:
            del self._loading[namespace]
        return bool(entering)

    def _review_entries(self) -> None:
        started = [each for each in self.entries.values() if each.is_starting and self._has_started(each)]
        for each in started:
            each.is_starting = False
        gone = [key for key, each in self.entries.items() if each.is_retired and not each.wants]
        for key in gone:
            del self.entries[key]
        if gone:
            self.namespaces.serve(self.entries)
        if started or gone:
            self._announce_entries()

    def _has_started(self, members: Members) -> bool:
        if not members.entered:
            members.began = max(members.began, clock.now() - _FIRST_ENTRY_ALLOWANCE)
        if self._is_undecided(members) or self.missing_for(members):
            return False
        # With none at all, the trouble is no one tenant's, and an empty answer would be wrong.
        if members.entered and clock.now() - members.began > FIRST_MEMBERS_TIMEOUT:
            return True
        holdups = (self.holdup_of(members, namespace) for namespace in members.waiting)
        return all(holdup is None or holdup[1].refused for holdup in holdups)

    def _announce_entries(self) -> None:
        for listener in list(self.listeners):
            listener.note_entries()


def _gravity(health: Health) -> tuple[bool, bool, bool]:
    return health.state is State.MISSING, health.refused, health.state is not State.SYNCED
