"""Makes the cluster match what one claim's worker wants, however stale the cache is.

Each write names the version that it was decided on. After a conflict it is decided again, on a live read.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple

from cachesvc import clock
from cachesvc.informers.cache import Found
from cachesvc.kube import Resource, Status, managed_fields
from cachesvc.kube.managed_fields import Document
from cachesvc.kube.paths import Target, object_key
from cachesvc.kube.wire import parse_envelope
from cachesvc.queues.claims import LONGEST_ERROR, Outcome, Result
from cachesvc.queues.reading import ChildSource, ClaimContents
from cachesvc.queues.writing import children, requests, status
from cachesvc.queues.writing.children import Child
from cachesvc.queues.writing.events import EventRecorder, WantedEvent
from cachesvc.queues.writing.requests import Apiserver, OwnWrite

_WRITES_AT_ONCE = 16
_MOST_CONFLICTS = 5
# An apply may get these for want of another child: its Namespace, its ServiceAccount, or its binding's Role.
_MAY_NEED_ANOTHER = (403, 404)
_NO_STATUS = Status(404, "it has no status subresource; add `subresources: {status: {}}` to its CRD")
_CONTESTED = Status(409, f"it was changed under each of {_MOST_CONFLICTS} attempts")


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
        self.cause = cause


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
        self._target = _target_of(shown.own_feeds.resource, shown.key)
        self._object = managed_fields.decode(shown.body)
        self._uid: str = self._object["metadata"].get("uid", "")
        # The object itself may be metadata alone.
        self._owner = self._object | {"apiVersion": self._target.resource.api_version, "kind": kind}

    async def add_finalizer(self) -> bytes | None:
        """Returns the object as it is now, or None if it has gone. Raises WriteError."""
        decide = partial(self._decide_finalizer, True)
        body = await self._settle("add the finalizer to", self._target, _Known(self._object), decide)
        return body if self._if_same_object(_decoded(body)) else None

    async def finish(self, wanted: Wanted) -> Status | None:
        """A Status, for the worker's author, says why nothing was written. Raises WriteError."""
        owner, body = self._known_owner(), None
        # What will not be applied is not judged: the owner's namespace may have left the children's scope.
        if wanted.children is not None and owner.live and not _is_deleting(owner.live):
            try:
                applies, deletes = await self._plan(wanted.children)
            except ValueError as error:
                return Status(400, str(error))
            if applies or deletes:
                await self._write_children(applies, deletes)
                owner = self._known_owner()
        if wanted.status is not None:
            target = Target(self._target.resource, self._target.namespace, self._target.name, "status")
            is_error = wanted.result.outcome is Outcome.ERROR
            decide = partial(self._decide_status, target, wanted.status, is_error)
            body = await self._settle("write the status of", target, owner, decide)
        if wanted.events:
            await _run_all([partial(self.record, each) for each in wanted.events])
        if removes_finalizer(self._shown, wanted):
            # One that the cache has dropped may only have left the selector.
            last = _Known(_decoded(body) or owner.live or self._object)
            decide = partial(self._decide_finalizer, False)
            await self._settle("remove the finalizer from", self._target, last, decide)
        return None

    async def record(self, event: WantedEvent) -> None:
        await self._events.record(event, self._owner, self._apiserver)

    # The object itself.

    def _if_same_object(self, live: Document | None) -> Document | None:
        return live if live and live["metadata"]["uid"] == self._uid else None

    def _known_owner(self) -> _Known:
        shown, version = self._shown, int(_version(self._object) or 0)
        if shown.gone:
            return _Known(None)
        if (found := shown.own_feeds.read(shown.key).attempt()) is None:
            last = told.stored if (told := shown.own_feeds.last_told(shown.key)) else None
            is_gone = not last or (last.uid != self._uid and last.version > version)
            return _Known(None if is_gone else self._object, is_current=False)
        if found.stored is None or found.stored.uid != self._uid:
            return _Known(None)
        return _Known(self._object if found.stored.version == version else _decoded(found.render()))

    def _decide_status(
        self, target: Target, wanted: Document, is_error: bool, known: _Known
    ) -> OwnWrite | None:
        if (live := self._if_same_object(known.live)) is None:
            return None
        new = status.to_apply(wanted, live, self._manager, is_error)
        if known.is_current and status.is_unchanged(new, live, self._manager):
            return None
        body = {"apiVersion": live["apiVersion"], "kind": live["kind"], "metadata": {"name": target.name}}
        return requests.apply(target, body | {"status": new}, live, self._manager)

    def _decide_finalizer(self, is_wanted: bool, known: _Known) -> OwnWrite | None:
        live, own = self._if_same_object(known.live), self._shown.finalizer
        if not live or (is_wanted and _is_deleting(live)):
            return None
        present = live["metadata"].get("finalizers") or []
        if (own in present) == is_wanted:
            return None
        finalizers = [*present, own] if is_wanted else [each for each in present if each != own]
        return requests.set_finalizers(self._target, live, finalizers, self._manager)

    # Its children.

    async def _plan(self, wanted: list[Document]) -> tuple[dict[Target, _Job], list[_Job]]:
        """The applies, and the deletes. Raises ValueError."""
        # Only what the worker was shown is pruned. Any other child's event brings the key back.
        unwanted = {
            (source.resource.group_resource, found.stored.key): (source, found)
            for source, found in self._shown.children or ()
            if found.stored
        }
        applies: dict[Target, _Job] = {}
        seen, turn = set(), clock.Turn()
        for source in self._shown.sources:
            source.learn_kind()
        for place, each in enumerate(wanted):
            try:
                child = children.prepare(each, self._owner, self._shown.sources)
                if (identity := (child.target.resource.group_resource, child.key)) in seen:
                    raise ValueError(f"the {each['kind']} {child.key} is there twice")
            except (ValueError, RecursionError) as error:
                raise ValueError(f"children[{place}]: {error}") from None
            seen.add(identity)
            _, shown = unwanted.pop(identity, (None, None))
            if not self._is_unchanged(child, known := _known_child(child.source, child.key, shown)):
                applies[child.target] = partial(self._apply, child, known)
            if turn.is_over():
                await turn.yield_to_loop()
        return applies, [partial(self._delete, key, *child) for (_, key), child in unwanted.items()]

    async def _write_children(self, applies: dict[Target, _Job], deletes: list[_Job]) -> None:
        errors = await _run_all(list(applies.values()))
        if 0 < len(errors) < len(applies) and all(each.cause.code in _MAY_NEED_ANOTHER for each in errors):
            errors = await _run_all([applies[each.target] for each in errors])
        if errors := errors or await _run_all(deletes):
            raise min(errors, key=str)  # By name, so that the same trouble gives the same Event.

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

    async def _delete(self, key: str, source: ChildSource, shown: Found) -> None:
        def decide(known: _Known) -> OwnWrite | None:
            live = known.live
            if not (live and self._is_ours(live)) or _is_deleting(live):
                return None
            is_applied = managed_fields.applied_fields(live, self._manager) is not None
            return requests.delete(target, live) if is_applied else None

        target = _target_of(source.resource, key)
        await self._settle("delete", target, _known_child(source, key, shown), decide)

    def _is_ours(self, live: Document) -> bool:
        return _controller_of(live).get("uid") == self._uid

    def _is_unchanged(self, child: Child, known: _Known) -> bool:
        live = known.live if known.is_current else None
        return live is not None and self._is_ours(live) and child.is_unchanged(live, self._manager)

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
                lacks_status = target.subresource and answer.code == 404
                raise WriteError(verb, target, _NO_STATUS if lacks_status else answer)
        raise WriteError(verb, target, _CONTESTED)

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


def _known_child(source: ChildSource, key: str, shown: Found | None) -> _Known:
    """The newest that the cache has. It asks for nothing: a wrong guess only costs a conflict."""
    if not (last := source.feeds.last_told(key) or shown):
        return _Known(None)
    found = source.feeds.read(key).attempt()
    newest = found or last
    return _Known(_decoded(newest.render()) if newest.stored else None, found is not None)


async def _run_all(jobs: list[_Job]) -> list[WriteError]:
    """One that fails does not hold back the others."""
    errors: list[WriteError] = []
    pending = iter(jobs)

    async def work() -> None:
        turn = clock.Turn()
        for job in pending:
            try:
                await job()
            except WriteError as error:
                errors.append(error)
            if turn.is_over():
                await turn.yield_to_loop()

    if jobs:
        await (work() if len(jobs) == 1 else asyncio.gather(*(work() for _ in jobs[:_WRITES_AT_ONCE])))
    return errors


def _taken(live: Document, owner: Document) -> Status:
    if not (controller := _controller_of(live)):
        return Status(409, "it exists, and has no controller; delete it, or give the child another name")
    other = f"{controller.get('kind')} {controller.get('name')}"
    is_former = other == f"{owner['kind']} {owner['metadata']['name']}"
    return Status(409, f"it exists, and belongs to {'an earlier' if is_former else 'the'} {other}")


def _shortened(cause: str) -> str:
    """The apiserver quotes a whole value, and says after it what is wrong."""
    half = LONGEST_ERROR // 2
    return cause if len(cause) <= LONGEST_ERROR else f"{cause[: half - 3]}...{cause[-half:]}"


def _target_of(resource: Resource, key: str) -> Target:
    namespace, _, name = key.rpartition("/")
    return Target(resource, namespace, name)


def _decoded(body: bytes | None) -> Document | None:
    return managed_fields.decode(body) if body else None


def _controller_of(live: Document) -> Document:
    return next((it for it in live["metadata"].get("ownerReferences") or () if it.get("controller")), {})


def _version(live: Document | None) -> str | None:
    return live["metadata"]["resourceVersion"] if live else None


def _is_deleting(live: Document) -> bool:
    return bool(live["metadata"].get("deletionTimestamp"))
