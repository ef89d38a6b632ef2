"""Competes for one Lease by client-go's rules, for as long as a queue has a use for it."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from cachesvc.kube import MalformedError
from cachesvc.queues.deletions import Finished
from cachesvc.queues.lease import RENEW_DEADLINE, REQUEST_TIMEOUT, RETRY_PERIOD, Lease, LeaseClient
from cachesvc.upstream.errors import ApiError, UpstreamError

if TYPE_CHECKING:
    from cachesvc.queues.queue import Queue
    from cachesvc.queues.queues import UnclaimedWrites

log = logging.getLogger(__name__)

# A step makes three requests at most. Each has its own timeout, which a trickle of bytes could put off.
_TIMEOUTS_IN_A_STEP = 4
# A leader's report of its deletions may be this old when read, which their margin for skew covers.
_OLDEST_REPORT = 40.0
_TOO_LATE = "it was not renewed within two thirds of leaseDuration"


class Elector:
    def __init__(
        self, client: LeaseClient, identity: str, on_elected: Callable[[], None], now: Callable[[], float]
    ) -> None:
        """`on_elected` is called at the start of each term, before any member can act on it."""
        self.members: list[Queue] = []
        # They have no use for the Lease, but it is not released under their writes.
        self.writers: set[Queue | UnclaimedWrites] = set()
        self.client = client
        self._identity = identity
        self._on_elected = on_elected
        self._now = now
        self._terms = 0
        self._deadline = -math.inf
        self._seen, self._seen_at = Lease.blank(client.name), -math.inf
        # When another holder's time runs out. Only this clock counts, never the Lease's own times.
        self._taken_until = -math.inf
        # Also true after a write whose answer was lost.
        self._may_hold = False
        self._problem = ""
        # That of the last step.
        self._acted_on, self._is_outdated = (False, False), asyncio.Event()

    @property
    def term(self) -> int:
        """Another number for each unbroken spell as the leader, and 0 outside them."""
        return self._terms if self._now() < self._deadline else 0

    @property
    def holder(self) -> str | None:
        return self._seen.holder or None

    async def run(self) -> None:
        """Returns once it has neither members nor the Lease."""
        while not self._is_finished:
            due = self._now() + RETRY_PERIOD * self.client.seconds
            await self.step()
            self._is_outdated.clear()
            self.reconsider()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(due - self._now()):
                    await self._is_outdated.wait()

    def reconsider(self) -> None:
        """Its members or their writes may have changed. What mere time changes waits for the next step."""
        if self._is_finished or self._intent() != self._acted_on:
            self._is_outdated.set()

    async def step(self) -> None:
        is_wanted, is_writing = self._acted_on = self._intent()
        if not self.term:
            self._end_term(_TOO_LATE)
        elif not is_wanted:
            self._end_term("its queues have stopped, have no workers, or cannot hand out keys", logging.INFO)
        try:
            async with asyncio.timeout(_TIMEOUTS_IN_A_STEP * REQUEST_TIMEOUT * self.client.seconds):
                if is_wanted or (self._may_hold and is_writing):
                    await self._acquire_or_renew(may_lead=is_wanted)
                elif self._may_hold:
                    await self._release()
                else:
                    self._observe(await self.client.get())
            self._problem = ""
        except (UpstreamError, MalformedError, TimeoutError) as error:
            if (problem := str(error) or "the apiserver did not answer") != self._problem:
                log.warning("cannot use the Lease %s: %s", self.client.name, problem)
            self._problem = problem

    @property
    def _is_finished(self) -> bool:
        return not (self.members or self._may_hold)

    def _intent(self) -> tuple[bool, bool]:
        """Whether it should lead and, if not, whether it must keep the Lease all the same."""
        is_wanted = any(each.wants_lease for each in self.members)
        writers = (*self.members, *self.writers)
        return is_wanted, not is_wanted and any(each.has_writes_in_flight for each in writers)

    async def _acquire_or_renew(self, may_lead: bool) -> None:
        # A holder renews with one request, as the Lease is rarely touched by anyone else.
        if self._seen.holder == self._identity and await self._write(may_lead):
            return
        self._observe(await self.client.get())
        if self._seen.holder == self._identity or (may_lead and self._now() >= self._taken_until):
            await self._write(may_lead)

    async def _write(self, may_lead: bool) -> bool:
        """False if someone else has written first."""
        self._may_hold, seconds = True, self.client.seconds
        deadline = self._now() + RENEW_DEADLINE * seconds
        # After a reload this write may shorten the Lease, even if its answer is lost.
        self._deadline = min(self._deadline, deadline)
        finished = {each.name: each.deletions.finished() for each in self.members}
        try:
            renewed = self._seen.held_by(self._identity, seconds, finished)
            self._observe(await self.client.write(renewed, self._seen.exists))
        except ApiError as error:
            if error.status.code == 409 or (error.status.code == 404 and self._seen.exists):
                return False
            raise
        if may_lead:
            if not self.term:
                self._end_term(_TOO_LATE)
                self._terms += 1
                self._on_elected()
                log.info("leading, as %s: acquired the Lease %s", self._identity, self.client.name)
            self._deadline = deadline
            self._tell_members()
        return True

    async def _release(self) -> None:
        # Read first: a renewal whose answer was lost has changed its version.
        self._observe(await self.client.get())
        if self._seen.holder == self._identity:
            self._observe(await self.client.write(self._seen.released(), exists=True))
            log.info("released the Lease %s", self.client.name)

    def _observe(self, lease: Lease) -> None:
        # A deletion frees nothing, as the holder goes on leading until it hears of it.
        if lease.exists and lease.spec != self._seen.spec:
            is_taken = lease.holder not in ("", self._identity)
            self._taken_until = self._now() + lease.seconds if is_taken else -math.inf
            # Only then is it known when this renewal was written.
            if is_taken and self._now() - self._seen_at < min(self.client.seconds, _OLDEST_REPORT):
                self._forget_deletions(lease.finished)
        self._seen, self._seen_at, self._may_hold = lease, self._now(), lease.holder == self._identity
        if not self._may_hold:
            self._end_term(f"{lease.holder!r} holds it" if lease.holder else "it was emptied or deleted")

    def _forget_deletions(self, finished: dict[str, Finished] | None) -> None:
        for member in self.members:
            # A holder that is no sidecar, as during a migration, sees to its deletions in its own way.
            if span := Finished() if finished is None else finished.get(member.name):
                member.deletions.forget(span)

    def _end_term(self, cause: str, level: int = logging.WARNING) -> None:
        if self._deadline > -math.inf:
            self._deadline = -math.inf
            log.log(level, "no longer leading for the Lease %s: %s", self.client.name, cause)
            self._tell_members()

    def _tell_members(self) -> None:
        for member in self.members:
            member.review()
