"""Compares an informer with the apiserver's list at the same version, and repairs what differs."""

import asyncio
import logging
from dataclasses import dataclass, field
from typing import Literal

from cachesvc.informers.informer import Contents, Informer, RewoundError
from cachesvc.informers.reflector.load import visit_items
from cachesvc.informers.reflector.resolver import Resolver
from cachesvc.kube import MalformedError, Scope
from cachesvc.kube.paths import object_key
from cachesvc.kube.wire import parse_envelope
from cachesvc.store import Change, Objects, StoredObject
from cachesvc.store.diff import difference
from cachesvc.upstream.client import Purpose
from cachesvc.upstream.errors import ApiError, UpstreamError, retry_after
from cachesvc.upstream.listwatch import ListWatch

log = logging.getLogger(__name__)

_SECOND_LOOK_AFTER = 0.5

# By key, what the apiserver has where the store has something else. None means that it has no such object.
_Differences = dict[str, StoredObject | None]


@dataclass(frozen=True)
class Mismatch:
    key: str
    cause: str


@dataclass(frozen=True)
class Verification:
    scope: Scope
    version: int
    mismatches: list[Mismatch] = field(default_factory=list)
    # The keys of objects that had the right uid and version, and another body.
    changed_bodies: list[str] = field(default_factory=list)
    # Why the check could not be made.
    error: str | None = None

    @property
    def result(self) -> Literal["match", "mismatch", "unchecked"]:
        return "unchecked" if self.error else "mismatch" if self.mismatches else "match"


class _UncheckedError(Exception):
    pass


async def verify(informer: Informer, resolver: Resolver, with_bodies: bool) -> Verification:
    listwatch = resolver.listwatch
    try:
        if not resolver.may_ask:
            raise _UncheckedError("requests for it are failing, and wait to be retried")
        first = _Comparison(informer)
        if not (suspects := await first.differences(listwatch, with_bodies)):
            return Verification(informer.scope, first.version)
        await asyncio.sleep(_SECOND_LOOK_AFTER)
        second = _Comparison(informer)
        found = await second.differences(listwatch, with_bodies=True)
        return second.repair({key: truth for key, truth in found.items() if key in suspects})
    except (_UncheckedError, UpstreamError, MalformedError) as error:
        if retry_after(error):
            resolver.note_failure(error)
        return Verification(informer.scope, informer.version, error=str(error))


async def verify_history(informer: Informer, listwatch: ListWatch) -> bool:
    """A restored cluster that was written past the informer's version resumes its watch without a murmur.

    False if the store holds more than the cluster did, but may only lack deletions that share its version.
    """
    assert informer.contents
    objects, position = informer.contents.store.objects, informer.contents.position
    found, _ = await _compare(informer, objects, listwatch, Purpose.INFORMER, False, position.version)
    lacks_only_deletions = all(key in objects and not listed for key, listed in found.items())
    if found and not (lacks_only_deletions and position.complete < position.version):
        raise RewoundError(
            f"the cluster's state at version {position.version} is not what the watch had seen"
        )
    return not found


class _Comparison:
    """The store as it was at one moment, while events go on changing it."""

    def __init__(self, informer: Informer) -> None:
        if not (informer.contents and informer.schema and informer.health.may_serve):
            raise _UncheckedError(f"it is {informer.health.state}")
        self._informer = informer
        self._contents: Contents = informer.contents
        self.version = informer.version
        self._is_complete = self._contents.position.has_reached(self.version)
        self._objects: Objects = dict(self._contents.store.objects)
        self._history_end = self._contents.history.end

    async def differences(self, listwatch: ListWatch, with_bodies: bool) -> _Differences:
        try:
            found = await self._compare(listwatch, with_bodies, at=self.version)
        except ApiError as error:
            # A quiet informer's version may be compacted away. Equal to the latest state is right too.
            if error.status.code != 410 or await self._compare(listwatch, with_bodies, at=None):
                raise
            return {}
        if not self._is_complete and any(key in self._objects and not it for key, it in found.items()):
            raise _UncheckedError(f"more deletions at version {self.version} may be on their way")
        return found

    def repair(self, found: _Differences) -> Verification:
        informer, history = self._informer, self._contents.history
        since = history.since(self._history_end) if self._history_end >= history.start else None
        if (
            informer.contents is not self._contents
            or since is None
            or not all(isinstance(c, Change) for c in since)
        ):
            raise _UncheckedError("it differed, and changed too much meanwhile to be repaired; try again")
        causes = {key: _cause(self._objects.get(key), truth) for key, truth in sorted(found.items())}
        mismatches = [Mismatch(key, cause) for key, cause in causes.items() if cause]
        for each in mismatches[:10]:
            log.warning(
                "%s differed from the apiserver, and is repaired: %s %s", informer.scope, each.key, each.cause
            )
        # An event since has put these right.
        moved = {
            stored.key for each in since if isinstance(each, Change) and (stored := each.new or each.old)
        }
        cached = {key: self._objects[key] for key in found.keys() - moved if key in self._objects}
        truths = {key: truth for key, truth in found.items() if truth and key not in moved}
        informer.repair(difference(cached, truths), len(mismatches))
        return Verification(
            informer.scope, self.version, mismatches, [key for key in causes if not causes[key]]
        )

    async def _compare(self, listwatch: ListWatch, with_bodies: bool, at: int | None) -> _Differences:
        found, listed_at = await _compare(
            self._informer, self._objects, listwatch, Purpose.CONFIRM, with_bodies, at
        )
        # An aggregated API may ignore the request for an exact version.
        if at and listed_at != at and found:
            raise _UncheckedError(f"a list of version {at} was answered with version {listed_at}")
        return found


async def _compare(
    informer: Informer,
    objects: Objects,
    listwatch: ListWatch,
    purpose: Purpose,
    with_bodies: bool,
    at: int | None,
) -> tuple[_Differences, int]:
    """Compares `objects` with the list at version `at`, or the latest. Also returns the list's version."""
    if informer.schema is None:
        raise _UncheckedError(f"it is {informer.health.state}")
    unlisted, found, scope, intake = set(objects), _Differences(), informer.scope, informer.schema.intake

    def compare(item: bytes) -> None:
        metadata = parse_envelope(item).metadata
        unlisted.discard(key := object_key(metadata.namespace, metadata.name))
        cached = objects.get(key)
        if with_bodies:
            truth = intake.admit(item, informer.fields.extractor, objects)
            if truth is not cached and (cached is None or truth.body() != cached.body()):
                found[key] = truth
        elif not cached or (cached.uid, str(cached.version)) != (metadata.uid, metadata.resource_version):
            found[key] = cached  # Only the key counts: a second comparison fetches the body.

    pages = listwatch.pages(purpose, scope.selector, scope.metadata_only or not with_bodies, at)
    listed_at = await visit_items(pages, compare)
    return found | dict.fromkeys(unlisted), listed_at


def _cause(cached: StoredObject | None, truth: StoredObject | None) -> str | None:
    """None if only the body differs."""
    if cached is None or truth is None:
        return "was missing from the cache" if truth else "was in the cache, but is gone"
    if cached.uid != truth.uid:
        return f"had the uid {cached.uid}, not {truth.uid}"
    return (
        f"had the version {cached.version}, not {truth.version}" if cached.version != truth.version else None
    )
