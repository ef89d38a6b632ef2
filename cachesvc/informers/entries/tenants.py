"""Keeps each entry's members in step with the Namespaces, and lets a namespace into all views at once.

It works as a controller does: a change marks the namespaces that it may affect, and each is reconciled alone.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import Iterable, Iterator
from typing import Protocol

from cachesvc import clock
from cachesvc.informers.entries.entry import Entry, Members
from cachesvc.informers.entries.namespaces import NAMESPACES, Namespaces
from cachesvc.informers.feed import serving_informer
from cachesvc.informers.informer import Health, State
from cachesvc.informers.informer.record import record
from cachesvc.informers.reflector.retry import REFUSAL_GRACE
from cachesvc.informers.registry.registry import Registry
from cachesvc.informers.registry.requests import ScopeRequest, Source
from cachesvc.kube import Scope
from cachesvc.kube.observations import Unknown

log = logging.getLogger(__name__)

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
        """It may have been selected, entered or left. Every listener hears before any read is answered."""

    def sweep(self, now: float) -> None:
        """Called several times a second, so that no listener needs a timer."""


class Tenants:
    def __init__(self, registry: Registry) -> None:
        self._has_work = asyncio.Event()
        self.namespaces = Namespaces(registry, self._has_work.set)
        self.entries: dict[Entry, Members] = {}
        self.listeners: list[Listener] = []
        self._registry = registry
        self._marked: dict[str, None] = {}
        # By namespace: the scopes that have yet to load there.
        self._loading: dict[str, list[Scope]] = {}
        # By namespace of an entry's first: when it gets its last try, or infinity once it has.
        self._retry_at: dict[str, float] = {}
        self._knew_namespaces = self._is_reading_namespaces = False
        self._tidied_at = 0.0

    def replace(self, source: Source, selections: Iterable[Entry]) -> None:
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

    @property
    def is_settled(self) -> bool:
        """The entries' members are those that the Namespaces' informer shows now."""
        return not (self._marked or self._is_reading_namespaces or self.namespaces.has_news)

    def is_ready(self) -> bool:
        """A refused member holds nothing back, unless it is all that a view has."""
        return not self.has_oversized_member() and not any(
            each.is_starting or each.excess or (each.entry.config.merges and each.wants and not each.entered)
            for each in self.entries.values()
            if each.entry.is_required
        )

    def has_oversized_member(self) -> bool:
        """Of a required entry that the apiserver cannot stand in for."""
        return any(
            self.health_of(want.scope).state is State.OVERSIZED and not want.may_be_forwarded
            for each in self.entries.values()
            if each.entry.is_required
            for want in each.wants.values()
        )

    def health_of(self, scope: Scope) -> Health:
        found = self._registry.registered.get(scope.id)
        # The refusal of a wider informer says nothing of this scope, which is about to get its own.
        if found is None or (found.is_shared and found.informer.health.refused):
            return Health(State.SYNCING)
        return found.informer.health

    def holdup_of(self, members: Members, namespace: str) -> tuple[Scope, Health]:
        """For one that waits to enter: the informer that keeps it out."""
        return max(
            ((scope, self.health_of(scope)) for scope in self._awaited(members, namespace)),
            key=lambda each: _gravity(each[1]),
        )

    def is_forbidden(self, members: Members, namespace: str) -> bool:
        """For one that waits to enter: the sidecar is not permitted there, so it is no member yet."""
        return (
            namespace not in members.first and self.holdup_of(members, namespace)[1].state is State.FORBIDDEN
        )

    def note_write(self, members: Members, namespace: str, now: float) -> None:
        """An object was written in a namespace that has not entered. It may have become a member unseen."""
        if namespace in members.wants:
            for scope in self._awaited(members, namespace):
                self._retry_now(scope)
            self._announce_namespace(namespace)
        elif members.entry.selector is not None and (informer := self.namespaces.informer):
            record(informer, NAMESPACES.resource, Unknown("", namespace, listed=True), now)

    def missing_for(self, members: Members) -> tuple[Scope, Health] | None:
        """While no namespace has entered: a resource that keeps them out because the cluster lacks it."""
        if members.entered or not members.wants:
            return None
        holdup = self.holdup_of(members, next(iter(members.wants)))  # It is missing in every namespace alike.
        return holdup if holdup[1].state is State.MISSING else None

    async def run(self) -> None:
        while True:
            self._has_work.clear()
            await clock.run_in_turns(self._work())
            self._registry.changes.wake()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL if self.entries else None):
                    await self._has_work.wait()

    def _work(self) -> Iterator[None]:
        self._is_reading_namespaces = True
        yield from self.namespaces.catch_up(self._mark)
        self._is_reading_namespaces = False
        if self.namespaces.are_known != self._knew_namespaces:
            self._knew_namespaces = self.namespaces.are_known
            self._mark_all()
        self._abandon_refused()
        for namespace, scopes in self._loading.items():
            if any(serving_informer(self._registry, scope) for scope in scopes):
                self._mark(namespace)
        self._test_first_refusals(clock.now())
        while self._marked:
            del self._marked[namespace := next(iter(self._marked))]
            self._reconcile(namespace)
            yield
        self._review_entries()
        if clock.now() - self._tidied_at > _TIDY_INTERVAL:
            self._tidied_at = clock.now()
            for listener in list(self.listeners):
                listener.sweep(self._tidied_at)
                yield

    def _mark(self, namespace: str) -> None:
        self._marked[namespace] = None

    def _awaited(self, members: Members, namespace: str) -> list[Scope]:
        entries = (each for each in self.entries.values() if each.entry.is_required or each is members)
        return [
            it.wants[namespace].scope
            for it in entries
            if namespace in it.wants and namespace not in it.entered
        ]

    def _retry_now(self, scope: Scope) -> None:
        if found := self._registry.registered.get(scope.id):
            self._registry.reflector_of(found.informer).retry_now()

    def _test_first_refusals(self, now: float) -> None:
        first = set().union(*(each.first for each in self.entries.values()))
        self._retry_at = {name: at for name, at in self._retry_at.items() if name in first}
        for namespace in first:
            healths = {scope: self.health_of(scope) for scope in self._loading.get(namespace, ())}
            refused = [scope for scope, health in healths.items() if health.state is State.FORBIDDEN]
            if any(healths[scope].lasting_refusal for scope in refused):
                self._believe_refusal(namespace)
            elif refused and namespace not in self._retry_at:
                self._retry_at[namespace] = now + REFUSAL_GRACE
            elif refused and self._retry_at[namespace] == math.inf:
                self._believe_refusal(namespace)
            elif refused and now > self._retry_at[namespace]:
                # Refused informers retry in turns, which with many would put off the start for minutes.
                self._retry_at[namespace] = math.inf
                for scope in refused:
                    self._retry_now(scope)

    def _believe_refusal(self, namespace: str) -> None:
        for each in self.entries.values():
            each.first.discard(namespace)

    def _abandon_refused(self) -> None:
        """A namespace's deletion takes the RoleBinding with it, and its last state would stay for good."""
        for namespace in self.namespaces.terminating - self.namespaces.abandoned:
            wants = (each.wants.get(namespace) for each in self.entries.values())
            refusals = (self.health_of(want.scope).lasting_refusal for want in wants if want)
            if any(each and each.code == 403 for each in refusals):
                self.namespaces.abandoned.add(namespace)
                self._mark(namespace)

    def _mark_all(self) -> None:
        own = (
            name for each in self.entries.values() for name in (*each.entry.named, *each.wants, *each.excess)
        )
        self._marked |= dict.fromkeys([*own, *sorted(self.namespaces.names)])

    def _is_undecided(self, members: Members) -> bool:
        return members.entry.selector is not None and not (self._knew_namespaces or members.is_retired)

    def _selects(self, members: Members, namespace: str) -> bool:
        selection = members.entry
        if members.is_retired:  # An entry in its place may yet select the same namespace.
            heirs = (each for each in self.entries.values() if each.entry.scope == selection.scope)
            return namespace in members.wants and any(map(self._is_undecided, heirs))
        return namespace in selection.named or self.namespaces.matches(selection.selector, namespace)

    def _reconcile(self, namespace: str) -> None:
        selecting = [each for each in self.entries.values() if self._selects(each, namespace)]
        leaving = [
            each for each in self.entries.values() if each.includes(namespace) and each not in selecting
        ]
        added = [self._add(each, namespace) for each in selecting if namespace not in each.wants]
        if wanted := list(filter(None, added)):
            self._registry.update(add=wanted)
        changed = self._admit(namespace, [each for each in selecting if each.includes(namespace)])
        unwanted = [want for each in leaving if (want := each.remove(namespace))]
        for each in leaving:
            if each.excess:
                self._mark(min(each.excess))
        if added or changed or leaving:
            self._announce_namespace(namespace)
        if unwanted:
            self._registry.update(remove=unwanted)

    def _add(self, members: Members, namespace: str) -> ScopeRequest | None:
        was_within_limit, want = not members.excess, members.add(namespace)
        if was_within_limit and members.excess:
            log.error("%s: %s", members.entry.scope, members.error)
        elif want and members.excess:  # More may have made room.
            self._mark(min(members.excess))
        return want

    def _admit(self, namespace: str, selecting: list[Members]) -> bool:
        """True if it entered anywhere."""
        outside = [each for each in selecting if namespace not in each.entered]
        scopes = {each: each.wants[namespace].scope for each in outside if namespace in each.wants}
        loaded = [each for each, scope in scopes.items() if serving_informer(self._registry, scope)]
        must_wait = any(each.entry.is_required and each not in loaded for each in outside) or any(
            each.entry.is_required and self._is_undecided(each) for each in self.entries.values()
        )
        # An entry that is edited goes on where its former self was.
        shown = {each.entry.scope for each in self.entries.values() if namespace in each.entered}
        entering = [it for it in scopes if it.entry.scope in shown or (it in loaded and not must_wait)]
        for each in entering:
            each.entered.add(namespace)
            each.first.discard(namespace)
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
        return all(
            self.is_forbidden(members, namespace)
            or self.holdup_of(members, namespace)[1].state in (State.MISSING, State.OVERSIZED)
            for namespace in members.waiting
        )

    def _announce_namespace(self, namespace: str) -> None:
        for listener in list(self.listeners):
            listener.note_namespace(namespace)

    def _announce_entries(self) -> None:
        for listener in list(self.listeners):
            listener.note_entries()


def _gravity(health: Health) -> tuple[bool, ...]:
    state = health.state
    return state is State.MISSING, state is State.FORBIDDEN, health.refused, state is not State.SYNCED
