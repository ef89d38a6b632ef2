"""Keeps each entry's members in step with the Namespaces, and lets a namespace into all views at once.

It works as a controller does: a change marks the namespaces that it may affect, and each is reconciled alone.
"""

import asyncio
import logging
import math
from collections.abc import Iterator, Sequence
from typing import Protocol

from cachesvc import clock
from cachesvc.informers.entries.entry import NAMESPACES, Entry
from cachesvc.informers.entries.members import Members, Namespaces
from cachesvc.informers.feed import serving_informer
from cachesvc.informers.informer import Health, State
from cachesvc.informers.informer.record import record
from cachesvc.informers.reflector.phases import REFUSAL_GRACE
from cachesvc.informers.registry.registry import Registry
from cachesvc.informers.registry.requests import ScopeRequest
from cachesvc.kube import Resource, Scope
from cachesvc.kube.observations import Unknown

log = logging.getLogger(__name__)

FIRST_MEMBERS_TIMEOUT = 30.0


class TenantListener(Protocol):
    def note_entries(self) -> None:
        """An entry has come or gone, or is no longer starting."""

    def note_namespace(self, namespace: str) -> None:
        """It may have been selected, entered or left. Every listener hears before any read is answered."""


class Tenants:
    def __init__(self, registry: Registry) -> None:
        self._has_work = asyncio.Event()
        self.namespaces = Namespaces(registry, lambda _: self._has_work.set())
        self.entries: dict[Entry, Members] = {}
        self.listeners: list[TenantListener] = []
        self.registry = registry
        self._marked: dict[str, None] = {}
        # For each first member that is refused: when it gets its last try, or infinity once it has.
        self._retry_at: dict[str, float] = {}
        self._knew_namespaces = self._is_reading_namespaces = False
        registry.changes.listen(self._note_change)
        registry.on_sweep.append(self._note_time)

    def update(self, add: Sequence[Entry], remove: Sequence[Entry]) -> None:
        for entry in remove:
            self.entries[entry].is_retired = True
        for entry in add:
            self.entries.setdefault(entry, Members(entry)).is_retired = False
        if add or remove:
            self._follow_namespaces()
            self._mark_all()
            self.announce_entries()
            self._has_work.set()

    @property
    def is_settled(self) -> bool:
        """The entries' members are those that the Namespaces' informer shows now."""
        return not (self._marked or self._is_reading_namespaces or self.namespaces.has_news)

    def may_yet_select(self, resource: Resource, namespace: str) -> bool:
        """True while the Namespaces are loading with no trouble, or this one has yet to be looked at."""
        if not (namespace and any(each.resource == resource for each in self.entries)):
            return False
        informer = self.namespaces.informer
        is_loading = informer is not None and not (self._knew_namespaces or informer.health.error)
        return is_loading or namespace in self._marked

    def holdup_of(self, members: Members, namespace: str) -> tuple[Scope, Health]:
        """For one that waits to enter: the informer that keeps it out."""
        healths = ((scope, self.registry.health_of(scope)) for scope in self._awaited(members, namespace))
        return max(healths, key=lambda each: _gravity(each[1]))

    def is_forbidden(self, members: Members, namespace: str) -> bool:
        """For one that waits to enter: the sidecar is not permitted there, so it is no member yet."""
        state = None if namespace in members.first else self.holdup_of(members, namespace)[1].state
        return state is State.FORBIDDEN

    def note_write(self, members: Members, namespace: str, now: float) -> None:
        """An object was written in a namespace that has not entered. It may have become a member unseen."""
        if namespace in members.requests:
            self._retry_now(self._awaited(members, namespace))
            self._announce_namespace(namespace)
        elif members.entry.selector is not None and (informer := self.namespaces.informer):
            record(informer, NAMESPACES.resource, Unknown("", namespace, listed=True), now)

    def announce_entries(self) -> None:
        for listener in list(self.listeners):
            listener.note_entries()

    async def run(self) -> None:
        while await self._has_work.wait():
            self._has_work.clear()
            await clock.run_in_turns(self._work())
            self.registry.changes.wake()

    def _follow_namespaces(self) -> None:
        """A retired entry counts, so they are forgotten only between rounds of work."""
        self.namespaces.follow(any(each.selector is not None for each in self.entries))

    def _note_change(self, scope: Scope) -> None:
        namespace = scope.selector.namespace
        is_waiting = any(namespace in each.waiting for each in self.entries.values())
        if is_waiting or namespace in self.namespaces.terminating:
            self._mark(namespace)
        elif scope == NAMESPACES:
            self._has_work.set()

    def _note_time(self, now: float) -> None:
        for namespace in [name for name, at in self._retry_at.items() if now > at]:
            self._mark(namespace)
        if any(each.is_starting and _is_overdue(each) for each in self.entries.values()):
            self._has_work.set()

    def _mark(self, namespace: str) -> None:
        self._marked[namespace] = None
        self._has_work.set()

    def _mark_all(self) -> None:
        own = (name for it in self.entries.values() for name in (*it.entry.named, *it.requests, *it.excess))
        self._marked |= dict.fromkeys([*own, *sorted(self.namespaces.feed.last_seen)])

    def _work(self) -> Iterator[None]:
        self._is_reading_namespaces = True
        for name in self.namespaces.catch_up():
            if name:
                self._mark(name)
            yield
        self._is_reading_namespaces = False
        if self.namespaces.are_known != self._knew_namespaces:
            self._knew_namespaces = self.namespaces.are_known
            self._mark_all()
        while self._marked:
            del self._marked[namespace := next(iter(self._marked))]
            self._reconcile(namespace)
            yield
        self._review_entries()

    def _reconcile(self, namespace: str) -> None:
        self._abandon_if_refused(namespace)
        selecting = [each for each in self.entries.values() if self._selects(each, namespace)]
        leaving = [it for it in self.entries.values() if it.includes(namespace) and it not in selecting]
        added = [self._add(each, namespace) for each in selecting if namespace not in each.requests]
        if wanted := list(filter(None, added)):
            self.registry.update(add=wanted)
        changed = self._admit(namespace, [each for each in selecting if each.includes(namespace)])
        unwanted = [request for each in leaving if (request := each.remove(namespace))]
        self._test_first_refusal(namespace)
        for each in leaving:
            if each.excess:
                self._mark(min(each.excess))
        if added or changed or leaving:
            self._announce_namespace(namespace)
        if unwanted:
            self.registry.update(remove=unwanted)

    def _abandon_if_refused(self, namespace: str) -> None:
        """A namespace's deletion takes the RoleBinding with it, and its last state would stay for good."""
        if namespace in self.namespaces.terminating:
            requests = (each.requests.get(namespace) for each in self.entries.values())
            refusals = (
                self.registry.health_of(request.scope).lasting_refusal for request in requests if request
            )
            if any(each and each.code == 403 for each in refusals):
                self.namespaces.abandoned.add(namespace)

    def _is_undecided(self, members: Members) -> bool:
        return members.entry.selector is not None and not (self._knew_namespaces or members.is_retired)

    def _selects(self, members: Members, namespace: str) -> bool:
        entry = members.entry
        if members.is_retired:  # An entry in its place may yet select the same namespace.
            heirs = (each for each in self.entries.values() if each.entry.scope == entry.scope)
            return namespace in members.requests and any(map(self._is_undecided, heirs))
        return namespace in entry.named or self.namespaces.matches(entry.selector, namespace)

    def _add(self, members: Members, namespace: str) -> ScopeRequest | None:
        was_within_limit, request = not members.excess, members.add(namespace)
        if was_within_limit and members.excess:
            log.error("%s: %s", members.entry.scope, members.error)
        elif request and members.excess:  # More may have made room.
            self._mark(min(members.excess))
        return request

    def _admit(self, namespace: str, selecting: list[Members]) -> bool:
        """True if it entered anywhere."""
        outside = [each for each in selecting if namespace not in each.entered]
        scopes = {each: each.requests[namespace].scope for each in outside if namespace in each.requests}
        loaded = [each for each, scope in scopes.items() if serving_informer(self.registry, scope)]
        must_wait = any(each.entry.is_required and each not in loaded for each in outside) or any(
            each.entry.is_required and self._is_undecided(each) for each in self.entries.values()
        )
        # An entry that is edited goes on where its former self was.
        shown = {each.entry.scope for each in self.entries.values() if namespace in each.entered}
        entering = [it for it in scopes if it.entry.scope in shown or (it in loaded and not must_wait)]
        for each in entering:
            each.enter(namespace)
        return bool(entering)

    def _test_first_refusal(self, namespace: str) -> None:
        """A first member's 403 is believed once it has lasted. Until then, merged lists wait for it."""
        waiting = [each for each in self.entries.values() if namespace in each.waiting]
        if not any(namespace in each.first for each in waiting):
            self._retry_at.pop(namespace, None)
            return
        scopes = (each.requests[namespace].scope for each in waiting)
        if not (
            refused := [each for each in scopes if self.registry.health_of(each).state is State.FORBIDDEN]
        ):
            return
        retry_at = self._retry_at.setdefault(namespace, clock.now() + REFUSAL_GRACE)
        if retry_at == math.inf or any(self.registry.health_of(each).lasting_refusal for each in refused):
            del self._retry_at[namespace]
            for each in waiting:
                each.first.discard(namespace)
        elif clock.now() > retry_at:
            # Refused informers retry one at a time, which with many would put off the start for minutes.
            self._retry_at[namespace] = math.inf
            self._retry_now(refused)

    def _awaited(self, members: Members, namespace: str) -> list[Scope]:
        entries = (each for each in self.entries.values() if each.entry.is_required or each is members)
        return [each.requests[namespace].scope for each in entries if namespace in each.waiting]

    def _retry_now(self, scopes: list[Scope]) -> None:
        for found in filter(None, (self.registry.registered.get(each.id) for each in scopes)):
            self.registry.reflector_of(found.informer).retry_now()

    def _review_entries(self) -> None:
        started = [each for each in self.entries.values() if each.is_starting and self._has_started(each)]
        for each in started:
            each.is_starting = False
        gone = [key for key, each in self.entries.items() if each.is_retired and not each.requests]
        for key in gone:
            del self.entries[key]
        self._follow_namespaces()
        if started or gone:
            self.announce_entries()

    def _has_started(self, members: Members) -> bool:
        if self._is_undecided(members):
            return False
        # A resource that the cluster lacks is missing in all namespaces alike, and so is no tenant's trouble.
        some = None if members.entered else next(iter(members.requests), None)
        if some and self.holdup_of(members, some)[1].state is State.MISSING:
            return False
        return _is_overdue(members) or all(
            self.is_forbidden(members, namespace)
            or self.holdup_of(members, namespace)[1].state in (State.MISSING, State.OVERSIZED)
            for namespace in members.waiting
        )

    def _announce_namespace(self, namespace: str) -> None:
        for listener in list(self.listeners):
            listener.note_namespace(namespace)


def _is_overdue(members: Members) -> bool:
    """With no member at all, the trouble is no one tenant's, and an empty answer would be wrong."""
    return bool(members.entered) and clock.now() - members.began > FIRST_MEMBERS_TIMEOUT


def _gravity(health: Health) -> tuple[bool, ...]:
    state = health.state
    return state is State.MISSING, state is State.FORBIDDEN, health.refused, state is not State.SYNCED
