"""Makes the cluster match what one claim's worker wants, however stale the cache is.

Each write names the version that it was decided on. After a conflict it is decided again, on a live read.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from cachesvc import clock
from cachesvc.informers.cache import Found
from cachesvc.kube import Status, managed_fields
from cachesvc.kube.managed_fields import Document
from cachesvc.kube.paths import Target, object_key
from cachesvc.kube.wire import parse_envelope
from cachesvc.queues.claims import LONGEST_ERROR, Outcome, Result
from cachesvc.queues.reading import ChildSource, ClaimContents
from cachesvc.queues.writing import children, requests, status
from cachesvc.queues.writing.children import Child
from cachesvc.queues.writing.events import EventRecorder, WantedEvent, timestamp
from cachesvc.queues.writing.requests import Apiserver, OwnWrite, Withheld

_WRITES_AT_ONCE = 16
_MOST_CONFLICTS = 5
# An apply may get these for want of another child: its Namespace, its ServiceAccount, or its binding's Role.
_MAY_NEED_ANOTHER = (403, 404)


class Wanted(NamedTuple):
    """The body of `done`. None leaves a thing alone."""

    result: Result
    children: list[Document] | None = None
    status: Document | None = None
    events: Sequence[WantedEvent] = ()

    @property
    def has_writes(self) -> bool:
        return self.children is not None or self.status is not None or bool(self.events)


class WriteError(Exception):
    """Its message names the object and the cause."""

    def __init__(self, verb: str, target: Target, cause: Status) -> None:
        subject = f"{target.resource.group_resource} {object_key(target.namespace, target.name)}"
        super().__init__(f"cannot {verb} {subject}: {_shortened(cause.message)}")
        self.target = target
        self.code = cause.code
        self.is_withheld = isinstance(cause, Withheld)

    @property
    def details(self) -> dict[str, str]:
        """For a `Status`."""
        resource = self.target.resource
        return {"name": self.target.name, "group": resource.group, "kind": resource.plural}


class _Known(NamedTuple):
    # None if it is absent.
    live: Document | None
    # False if a write through this sidecar may have changed it since.
    is_current: bool = True


# Gives None if there is nothing to write.
_Decide = Callable[[_Known], OwnWrite | None]
_Job = Callable[[], Awaitable[object]]


class ClaimWriter:
    def __init__(
        self, shown: ClaimContents, kind: str, manager: str, events: EventRecorder, apiserver: Apiserver
    ) -> None:
        self._shown = shown
        self._manager = manager
        self._events = events
        self._apiserver = apiserver
        namespace, _, name = shown.key.rpartition("/")
        self._target = Target(shown.own_feeds.resource, namespace, name)
        self._status_target = Target(shown.own_feeds.resource, namespace, name, "status")
        self._object = managed_fields.decode(shown.body)
        self._uid: str = self._object["metadata"].get("uid", "")
        # The object itself may be metadata alone.
        self._owner = self._object | {"apiVersion": self._target.resource.api_version, "kind": kind}

    async def add_finalizer(self) -> bytes | None:
        """Returns the object as it is now, or None if it has gone. Raises WriteError."""

        def decide(known: _Known) -> OwnWrite | None:
            live = self._if_same_object(known.live)
            if not live or _is_deleting(live) or self._shown.finalizer in _finalizers(live):
                return None
            finalizers = [*_finalizers(live), self._shown.finalizer]
            return requests.set_finalizers(self._target, live, finalizers, self._manager)

        body = await self._settle("add the finalizer to", self._target, _Known(self._object), decide)
        return body if body and self._if_same_object(managed_fields.decode(body)) else None

    async def prepare(self, wanted: Wanted) -> list[Child] | None:
        """Raises ValueError, with a message for the worker's author."""
        # What will not be applied is not judged: the owner's namespace may have left the children's scope.
        if wanted.children is None or not _keeps_children(self._known_owner()):
            return None
        for source in self._shown.sources:
            source.learn_kind()
        prepared: dict[tuple[str, str], Child] = {}
        turn = clock.Turn()
        for place, each in enumerate(wanted.children):
            try:
                child = children.prepare(each, self._owner, self._shown.sources)
                if prepared.setdefault((child.target.resource.group_resource, child.key), child) is not child:
                    raise ValueError(f"the {each['kind']} {child.key} is there twice")
            except (ValueError, RecursionError) as error:
                raise ValueError(f"children[{place}]: {error}") from None
            if turn.is_over():
                await turn.yield_to_loop()
        return list(prepared.values())

    async def finish(self, wanted: Wanted, prepared: list[Child] | None) -> None:
        """Raises WriteError."""
        owner = self._known_owner()
        if prepared is not None and _keeps_children(owner):
            await self._apply_all(prepared)
            await self._prune(prepared)
            owner = self._known_owner()
        if wanted.status is not None and owner.live:
            is_error = wanted.result.outcome is Outcome.ERROR
            decide = partial(self._decide_status, wanted.status, is_error)
            body = await self._settle("write the status of", self._status_target, owner, decide)
        else:
            body = None
        await _run_all([partial(self._record, each) for each in wanted.events])
        if removes_finalizer(self._shown, wanted):
            # One that the cache has dropped may only have left the selector.
            last = _Known(_decoded(body) or owner.live or self._object)
            await self._settle("remove the finalizer from", self._target, last, self._decide_release)

    async def report(self, error: WriteError) -> None:
        # A pause or a lost claim is no fault of the object, and a pause's text differs at each attempt.
        if not error.is_withheld:
            await self._record(WantedEvent("Warning", "WriteFailed", str(error)))

    async def _record(self, event: WantedEvent) -> None:
        await self._events.record(event, self._owner, self._apiserver)

    # The object itself.

    def _if_same_object(self, live: Document | None) -> Document | None:
        return live if live and live["metadata"]["uid"] == self._uid else None

    def _known_owner(self) -> _Known:
        shown = self._shown
        if shown.gone or not ((told := shown.own_feeds.last_told(shown.key)) and told.stored):
            return _Known(None)
        if (found := shown.own_feeds.read(shown.key).attempt()) is None:
            is_replaced = told.stored.uid != self._uid and told.stored.version > int(
                _version(self._object) or 0
            )
            return _Known(None if is_replaced else self._object, is_current=False)
        if found.stored is None or found.stored.uid != self._uid:
            return _Known(None)
        is_as_shown = str(found.stored.version) == _version(self._object)
        return _Known(self._object if is_as_shown else managed_fields.decode(found.render()))

    def _decide_status(self, wanted: Document, is_error: bool, known: _Known) -> OwnWrite | None:
        if (live := self._if_same_object(known.live)) is None:
            return None
        new = status.to_apply(wanted, live, self._manager, is_error, timestamp())
        if known.is_current and status.is_unchanged(new, live, self._manager):
            return None
        body = {
            "apiVersion": live["apiVersion"],
            "kind": live["kind"],
            "metadata": {"name": self._target.name},
        }
        return requests.apply(self._status_target, body | {"status": new}, live, self._manager)

    def _decide_release(self, known: _Known) -> OwnWrite | None:
        live = self._if_same_object(known.live)
        if not live or self._shown.finalizer not in _finalizers(live):
            return None
        others = [each for each in _finalizers(live) if each != self._shown.finalizer]
        return requests.set_finalizers(self._target, live, others, self._manager)

    # Its children.

    async def _apply_all(self, prepared: list[Child]) -> None:
        shown = {(each.source, _key(each.found)): each.found for each in self._shown.children or ()}
        jobs: dict[Target, _Job] = {}
        turn = clock.Turn()
        for child in prepared:
            source = self._shown.sources[child.source]
            known = _known_child(source, child.key, shown.get((source, child.key)))
            if not (known.live and self._is_ours(known.live) and self._is_unchanged(child, known)):
                jobs[child.target] = partial(self._apply, child, known)
            if turn.is_over():
                await turn.yield_to_loop()
        errors = await _run_all(list(jobs.values()))
        if len(errors) < len(jobs) and all(each.code in _MAY_NEED_ANOTHER for each in errors):
            errors = await _run_all([jobs[each.target] for each in errors])
        _raise_first(errors)

    async def _apply(self, child: Child, known: _Known) -> None:
        def decide(known: _Known) -> OwnWrite | None:
            if known.live and not self._is_ours(known.live):
                raise WriteError("apply", child.target, _taken(known.live, self._owner))
            if self._is_unchanged(child, known):
                return None
            return requests.apply(child.target, child.body, known.live, self._manager)

        if known.live and not self._is_ours(known.live):  # The cache alone is no ground for an error.
            known = _Known(_decoded(await self._read("apply", child.target)))
        await self._settle("apply", child.target, known, decide)

    async def _prune(self, prepared: list[Child]) -> None:
        """Only what the worker was shown. Any other child's event brings the key back."""
        wanted = {(each.target.resource.group_resource, each.key) for each in prepared}
        jobs = [
            partial(self._delete, source, found)
            for source, found in self._shown.children or ()
            if (source.resource.group_resource, _key(found)) not in wanted
        ]
        _raise_first(await _run_all(jobs))

    async def _delete(self, source: ChildSource, shown: Found) -> None:
        def decide(known: _Known) -> OwnWrite | None:
            live = known.live
            if not (live and self._is_ours(live)) or _is_deleting(live):
                return None
            is_applied = managed_fields.applied_fields(live, self._manager) is not None
            return requests.delete(target, live) if is_applied else None

        namespace, _, name = _key(shown).rpartition("/")
        target = Target(source.resource, namespace, name)
        await self._settle("delete", target, _known_child(source, _key(shown), shown), decide)

    def _is_ours(self, live: Document) -> bool:
        return children.is_controlled_by(live, self._uid)

    def _is_unchanged(self, child: Child, known: _Known) -> bool:
        return known.is_current and known.live is not None and child.is_unchanged(known.live, self._manager)

    # Any object.

    async def _settle(self, verb: str, target: Target, known: _Known, decide: _Decide) -> bytes | None:
        """Returns the apiserver's last word on the object, if it has been asked and has one."""
        body = None
        for _ in range(_MOST_CONFLICTS):
            if (write := decide(known)) is None:
                return body
            if not isinstance(answer := await self._apiserver.write(write), Status):
                return answer
            if answer.code not in (404, 409):
                raise WriteError(verb, target, answer)
            before, known = known, _Known(_decoded(body := await self._read(verb, target)))
            # It may have come and gone between a create and the read.
            if _version(known.live) == _version(before.live) and (known.live or answer.code == 404):
                raise WriteError(verb, target, _explained(answer, target))
        raise WriteError(
            verb, target, Status(409, f"it was changed under each of {_MOST_CONFLICTS} attempts")
        )

    async def _read(self, verb: str, target: Target) -> bytes | None:
        answer = await self._apiserver.read(Target(target.resource, target.namespace, target.name))
        if isinstance(answer, Status) and answer.code != 404:
            raise WriteError(verb, target, answer)
        return None if isinstance(answer, Status) else answer


def removes_finalizer(shown: ClaimContents, wanted: Wanted) -> bool:
    """Never for `gone`: the object may only have left a selector, and its worker has cleaned nothing up."""
    if not shown.finalizer or shown.gone or wanted.result.outcome is not Outcome.SUCCESS:
        return False
    return bool(parse_envelope(shown.body).metadata.deletion_timestamp)


def _keeps_children(owner: _Known) -> bool:
    return owner.live is not None and not _is_deleting(owner.live)


def _known_child(source: ChildSource, key: str, shown: Found | None) -> _Known:
    """The newest that the cache has. It asks for nothing: a wrong guess only costs a conflict."""
    if not (last := source.feeds.last_told(key) or shown):
        return _Known(None)
    found = source.feeds.read(key).attempt()
    newest = found or last
    return _Known(managed_fields.decode(newest.render()) if newest.stored else None, found is not None)


async def _run_all(jobs: Sequence[_Job]) -> list[WriteError]:
    """One that fails does not hold back the others."""
    errors: list[WriteError] = []

    async def work(pending: Iterable[_Job]) -> None:
        turn = clock.Turn()
        for job in pending:
            try:
                await job()
            except WriteError as error:
                errors.append(error)
            if turn.is_over():
                await turn.yield_to_loop()

    if len(jobs) < 2:
        await work(jobs)
    else:
        pending = iter(jobs)
        await asyncio.gather(*(work(pending) for _ in jobs[:_WRITES_AT_ONCE]))
    return errors


def _raise_first(errors: list[WriteError]) -> None:
    """By name, so that the same trouble gives the same Event."""
    if errors:
        raise min(errors, key=str)


def _taken(live: Document, owner: Document) -> Status:
    if (controller := children.controller_of(live)) is None:
        return Status(409, "it exists, and has no controller; delete it, or give the child another name")
    other = f"{controller.get('kind')} {controller.get('name')}"
    is_former = other == f"{owner['kind']} {owner['metadata']['name']}"
    return Status(409, f"it exists, and belongs to {'an earlier' if is_former else 'the'} {other}")


def _explained(refusal: Status, target: Target) -> Status:
    if target.subresource and refusal.code == 404:
        return Status(404, "it has no status subresource; add `subresources: {status: {}}` to its CRD")
    return refusal


def _shortened(cause: str) -> str:
    """The apiserver quotes a whole value, and says after it what is wrong."""
    half = LONGEST_ERROR // 2
    return cause if len(cause) <= LONGEST_ERROR else f"{cause[: half - 3]}...{cause[-half:]}"


def _key(found: Found) -> str:
    assert found.stored
    return found.stored.key


def _decoded(body: bytes | None) -> Document | None:
    return managed_fields.decode(body) if body else None


def _version(live: Document | None) -> str | None:
    return live["metadata"]["resourceVersion"] if live else None


def _is_deleting(live: Document) -> bool:
    return bool(live["metadata"].get("deletionTimestamp"))


def _finalizers(live: Document) -> list[str]:
    return live["metadata"].get("finalizers") or []
