"""Compares an informer with the apiserver's list at the same version, and repairs what differs."""

import asyncio
import logging
from dataclasses import dataclass, field
from typing import Literal

from cachesvc.informers.informer import Informer, Replica
from cachesvc.informers.reflector.load import visit_items
from cachesvc.informers.reflector.resolver import Resolver
from cachesvc.kube import MalformedError, Scope
from cachesvc.kube.observations import of_item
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
        first = _Look(informer)
        if not (suspects := await first.differences(listwatch, with_bodies)):
            return Verification(informer.scope, first.version)
        await asyncio.sleep(_SECOND_LOOK_AFTER)
        second = _Look(informer)
        found = await second.differences(listwatch, with_bodies=True)
        return second.repair({key: truth for key, truth in found.items() if key in suspects})
    except (_UncheckedError, UpstreamError, MalformedError) as error:
        if retry_after(error):
            resolver.note_failure(error)
        return Verification(informer.scope, informer.version, error=str(error))


class _Look:
    """The store as it was at one moment, while events go on changing it."""

    def __init__(self, informer: Informer) -> None:
        if not (informer.contents and informer.schema and informer.health.may_serve):
            raise _UncheckedError(f"it is {informer.health.state}")
        self._informer, self._intake = informer, informer.schema.intake
        self._replica: Replica = informer.contents
        self.version = informer.version
        self._is_complete = self._replica.position.has_reached(self.version)
        self._objects: Objects = dict(self._replica.store.objects)
        self._history_end = self._replica.history.end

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
        informer, history = self._informer, self._replica.history
        since = history.since(self._history_end) if self._history_end >= history.start else None
        if (
            informer.contents is not self._replica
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
        unlisted, found, scope = set(self._objects), _Differences(), self._informer.scope

        def compare(item: bytes) -> None:
            listed = of_item(item, not with_bodies)
            unlisted.discard(listed.key)
            cached = self._objects.get(listed.key)
            if with_bodies:
                truth = self._intake.admit(item, self._informer.fields.extractor, self._objects)
                if truth is not cached and (cached is None or truth.body() != cached.body()):
                    found[listed.key] = truth
            elif not cached or (cached.uid, cached.version) != (
                parse_envelope(item).metadata.uid,
                listed.version,
            ):
                found[listed.key] = cached  # Only the key counts: the second look fetches the body.

        pages = listwatch.pages(Purpose.CONFIRM, scope.selector, scope.metadata_only or not with_bodies, at)
        listed_at = await visit_items(pages, compare)
        # An aggregated API may ignore the request for an exact version.
        if at and listed_at != at and (found or unlisted):
            raise _UncheckedError(f"a list of version {at} was answered with version {listed_at}")
        return found | dict.fromkeys(unlisted)


def _cause(cached: StoredObject | None, truth: StoredObject | None) -> str | None:
    """None if only the body differs."""
    if cached is None or truth is None:
        return "was missing from the cache" if truth else "was in the cache, but is gone"
    if cached.uid != truth.uid:
        return f"had the uid {cached.uid}, not {truth.uid}"
    return (
        f"had the version {cached.version}, not {truth.version}" if cached.version != truth.version else None
    )
