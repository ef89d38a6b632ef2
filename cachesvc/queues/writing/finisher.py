"""Ends one queue's claims that need writes, and adds its finalizer before a claim goes out."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from cachesvc.kube import MalformedError, Status
from cachesvc.kube.encoding import metadata_of, without_managed_fields
from cachesvc.kube.wire import parse_envelope
from cachesvc.queues.claims import Claim, Claims, Outcome, Result
from cachesvc.queues.reading import ClaimContents
from cachesvc.queues.writing.events import EventRecorder, WantedEvent
from cachesvc.queues.writing.requests import Apiserver, Withheld
from cachesvc.queues.writing.writer import ClaimWriter, Wanted, WriteError, removes_finalizer
from cachesvc.upstream.errors import UpstreamError

CLAIM_ENDED = Status(410, "this claim has ended, or never existed; stop working on it, and ask for the next")

_T = TypeVar("_T")
_UNDER_WAY = Status(409, "an earlier done of this claim is still writing")
_NEEDS_WHOLE = Status(400, "status needs whole objects; remove metadataOnly from the queue's `for`")


class Finisher:
    def __init__(
        self,
        manager: str,
        claims: Claims,
        find_claim: Callable[[str], Claim | None],
        kind_of_targets: Callable[[], Awaitable[str]],
    ) -> None:
        self.events = EventRecorder(manager)
        self._manager = manager
        self._claims = claims
        self._find_claim = find_claim
        self._kind_of_targets = kind_of_targets
        self._under_way: set[Claim] = set()

    def lacks_finalizer(self, claim: Claim) -> bool:
        if not (shown := _shown(claim)).finalizer or claim.gone:
            return False
        metadata = parse_envelope(shown.body).metadata
        return not metadata.deletion_timestamp and shown.finalizer not in (metadata.finalizers or ())

    async def add_finalizer(self, claim: Claim, apiserver: Apiserver) -> bool:
        """The claim then shows the changed object. False if it has ended instead, and must not go out."""
        shown, body = _shown(claim), await self._write(claim, apiserver, ClaimWriter.add_finalizer)
        if isinstance(body, Status):
            self._claims.end(claim, Result(Outcome.ERROR, error=body.message))
            return False
        if not (body and self._find_claim(claim.id)):
            self._claims.end(claim, Result(Outcome.UNSENT))
            return False
        scope = shown.own_feeds.scope
        body = metadata_of(body) if scope.metadata_only else body
        claim.shown = shown._replace(body=without_managed_fields(body) if scope.drop_managed_fields else body)
        return True

    def try_finish(self, claim: Claim, wanted: Wanted) -> bool:
        """False if it needs `finish`."""
        if wanted.has_writes or removes_finalizer(_shown(claim), wanted) or claim in self._under_way:
            return False
        self._claims.end(claim, wanted.result)
        return True

    async def finish(self, claim: Claim, wanted: Wanted, apiserver: Apiserver) -> Status | None:
        """None once all is written. After a 400 or a 409 the claim is still open."""
        if claim in self._under_way:
            return _UNDER_WAY
        if wanted.status is not None and _shown(claim).own_feeds.scope.metadata_only:
            return _NEEDS_WHOLE
        self._under_way.add(claim)
        # The worker has done its part in time, however long the writes take.
        self._claims.renew(claim)
        try:
            refusal = await self._write(claim, apiserver, lambda writer: writer.finish(wanted))
        finally:
            self._under_way.remove(claim)
        if self._find_claim(claim.id) is None:
            return CLAIM_ENDED
        if refusal is None:
            self._claims.end(claim, wanted.result)
        elif refusal.code == 424:
            own = f"; its worker's error: {wanted.result.error}" if wanted.result.error else ""
            self._claims.end(claim, Result(Outcome.ERROR, error=refusal.message + own))
        return refusal

    async def _write(
        self, claim: Claim, apiserver: Apiserver, writes: Callable[[ClaimWriter], Awaitable[_T]]
    ) -> _T | Status:
        """A failure becomes a 424."""
        try:
            kind = await self._kind_of_targets()
            return await writes(
                writer := ClaimWriter(_shown(claim), kind, self._manager, self.events, apiserver)
            )
        except WriteError as error:
            # A pause or a lost claim is no fault of the object, and a pause's text differs at each attempt.
            if not isinstance(error.cause, Withheld):
                await writer.record(WantedEvent("Warning", "WriteFailed", str(error)))
            resource = error.target.resource
            details = {"name": error.target.name, "group": resource.group, "kind": resource.plural}
            return Status(424, str(error), "FailedDependency", details)
        except (UpstreamError, MalformedError, RecursionError) as error:
            return Status(424, str(error), "FailedDependency")


def _shown(claim: Claim) -> ClaimContents:
    assert claim.shown
    return claim.shown
