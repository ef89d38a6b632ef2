"""Compares an informer with the apiserver's list at the same version, and repairs what differs."""

import asyncio
import logging
from dataclasses import dataclass, field
from typing import Literal

from cachesvc.informers.informer import Informer, RewoundError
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
        first = _Comparison(informer, listwatch, Purpose.CONFIRM)
        if not (suspects := await first.differences(with_bodies)):
            return Verification(informer.scope, first.version)
        await asyncio.sleep(_SECOND_LOOK_AFTER)
        second = _Comparison(informer, listwatch, Purpose.CONFIRM)
        found = await second.differences(with_bodies=True)
        return second.repair({key: truth for key, truth in found.items() if key in suspects})
    except (_UncheckedError, UpstreamError, MalformedError) as error:
        if retry_after(error):
            resolver.note_failure(error)
        return Verification(informer.scope, informer.version, error=str(error))


async def verify_history(informer: Informer, listwatch: ListWatch) -> bool:
    """A restored cluster that was written past the informer's version resumes its watch without a murmur.

    False if the store holds more than the cluster did, but may only lack deletions that share its version.
    """
    comparison = _Comparison(informer, listwatch, Purpose.INFORMER)
    position = comparison.contents.position
    found, _ = await comparison.compare(with_bodies=False, at=position.version)
    lacks_only_deletions = all(key in comparison.objects and not listed for key, listed in found.items())
    if found and not (lacks_only_deletions and position.complete < position.version):
        raise RewoundError(
            f"the cluster's state at version {position.version} is not what the watch had seen"
        )
    return not found


class _Comparison:
    """The store as it was at one moment, while events go on changing it."""

    def __init__(self, informer: Informer, listwatch: ListWatch, purpose: Purpose) -> None:
        if not (informer.contents and informer.schema):
            raise _UncheckedError(f"it is {informer.health.state}")
        self._informer, self._listwatch, self._purpose = informer, listwatch, purpose
        self.contents, self.version, self._intake = (
            informer.contents,
            informer.version,
            informer.schema.intake,
        )
        self.objects: Objects = dict(self.contents.store.objects)
        self._is_complete = self.contents.position.has_reached(self.version)
        self._history_end = self.contents.history.end

    async def compare(self, with_bodies: bool, at: int | None) -> tuple[_Differences, int]:
        """With the list at version `at`, or the latest. Also returns the list's version."""
        objects, scope, fields = self.objects, self._informer.scope, self._informer.fields
        unlisted, found = set(objects), _Differences()

        def visit(item: bytes) -> None:
            metadata = parse_envelope(item).metadata
            unlisted.discard(key := object_key(metadata.namespace, metadata.name))
            cached = objects.get(key)
            if with_bodies:
                truth = self._intake.admit(item, fields.extractor, objects)
                if truth is not cached and (cached is None or truth.body() != cached.body()):
                    found[key] = truth
            elif not cached or (cached.uid, str(cached.version)) != (metadata.uid, metadata.resource_version):
                found[key] = cached  # Only the key counts: a second comparison fetches the body.

        pages = self._listwatch.pages(
            self._purpose, scope.selector, scope.metadata_only or not with_bodies, at
        )
        listed_at = await visit_items(pages, visit)
        return found | dict.fromkeys(unlisted), listed_at

    async def differences(self, with_bodies: bool) -> _Differences:
        """Only those that are certain."""
        if not self._informer.health.may_serve:
            raise _UncheckedError(f"it is {self._informer.health.state}")
        try:
            found, listed_at = await self.compare(with_bodies, at=self.version)
        except ApiError as error:
            # A quiet informer's version may be compacted away. Equal to the latest state is right too.
            if error.status.code != 410 or (await self.compare(with_bodies, at=None))[0]:
                raise
            return {}
        # An aggregated API may ignore the request for an exact version.
        if found and listed_at != self.version:
            raise _UncheckedError(f"a list of version {self.version} was answered with version {listed_at}")
        if not self._is_complete and any(key in self.objects and not it for key, it in found.items()):
            raise _UncheckedError(f"more deletions at version {self.version} may be on their way")
        return found

    def repair(self, found: _Differences) -> Verification:
        informer, history = self._informer, self.contents.history
        is_kept = informer.contents is self.contents and self._history_end >= history.start
        since = history.since(self._history_end)
        events = [each for each in since if isinstance(each, Change)]
        if not is_kept or len(events) < len(since):
            raise _UncheckedError("it differed, and changed too much meanwhile to be repaired; try again")
        causes = {key: _cause(self.objects.get(key), truth) for key, truth in sorted(found.items())}
        mismatches = [Mismatch(key, cause) for key, cause in causes.items() if cause]
        for each in mismatches[:10]:
            log.warning(
                "%s differed from the apiserver, and is repaired: %s %s", informer.scope, each.key, each.cause
            )
        # An event since has put the others right.
        wrong = found.keys() - {stored.key for each in events if (stored := each.new or each.old)}
        cached = {key: self.objects[key] for key in wrong if key in self.objects}
        truths = {key: truth for key, truth in found.items() if truth and key in wrong}
        informer.repair(difference(cached, truths), len(mismatches))
        changed_bodies = [key for key, cause in causes.items() if not cause]
        return Verification(informer.scope, self.version, mismatches, changed_bodies)


def _cause(cached: StoredObject | None, truth: StoredObject | None) -> str | None:
    """None if only the body differs."""
    if cached is None or truth is None:
        return "was missing from the cache" if truth else "was in the cache, but is gone"
    if cached.uid != truth.uid:
        return f"had the uid {cached.uid}, not {truth.uid}"
    if cached.version != truth.version:
        return f"had the version {cached.version}, not {truth.version}"
    return None
