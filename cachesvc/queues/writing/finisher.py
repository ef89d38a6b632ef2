"""Ends one queue's claims that need writes, and adds its finalizer before a claim goes out."""

from collections.abc import Awaitable, Callable

from cachesvc.kube import MalformedError, Status
from cachesvc.kube.encoding import metadata_of, without_managed_fields
from cachesvc.kube.wire import parse_envelope
from cachesvc.queues.claims import Claim, Claims, Outcome, Result
from cachesvc.queues.reading import ClaimContents
from cachesvc.queues.writing.events import EventRecorder
from cachesvc.queues.writing.requests import Apiserver
from cachesvc.queues.writing.writer import ClaimWriter, Wanted, WriteError, removes_finalizer
from cachesvc.upstream.errors import UpstreamError

CLAIM_ENDED = Status(410, "this claim has ended, or never existed; stop working on it, and ask for the next")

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
        shown, result = _shown(claim), Result(Outcome.UNSENT)
        try:
            writer = await self._writer(claim, apiserver)
            try:
                body = await writer.add_finalizer()
            except WriteError as error:
                await writer.report(error)
                raise
            if body and self._find_claim(claim.id):
                scope = shown.own_feeds.scope
                body = metadata_of(body) if scope.metadata_only else body
                body = without_managed_fields(body) if scope.drop_managed_fields else body
                claim.shown = shown._replace(body=body)
                return True
        except (WriteError, UpstreamError, MalformedError) as error:
            result = Result(Outcome.ERROR, error=str(error))
        self._claims.end(claim, result)
        return False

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
        try:
            refusal = await self._write(claim, wanted, apiserver)
        except (WriteError, UpstreamError, MalformedError, RecursionError) as error:
            details = error.details if isinstance(error, WriteError) else None
            refusal = Status(424, str(error), "FailedDependency", details)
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

    async def _write(self, claim: Claim, wanted: Wanted, apiserver: Apiserver) -> Status | None:
        # The worker has done its part in time, however long the writes take.
        self._claims.renew(claim)
        writer = await self._writer(claim, apiserver)
        try:
            prepared = await writer.prepare(wanted)
        except ValueError as error:
            return Status(400, str(error))
        try:
            await writer.finish(wanted, prepared)
        except WriteError as error:
            await writer.report(error)
            raise
        return None

    async def _writer(self, claim: Claim, apiserver: Apiserver) -> ClaimWriter:
        shown = _shown(claim)
        return ClaimWriter(shown, await self._kind_of_targets(), self._manager, self.events, apiserver)


def _shown(claim: Claim) -> ClaimContents:
    assert claim.shown
    return claim.shown
