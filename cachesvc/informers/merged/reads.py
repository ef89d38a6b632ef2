"""Decides on a read of a merged view. Its answer is whole, after a wait if need be, or it is an error."""

import asyncio
import contextlib
from dataclasses import replace
from functools import partial

import msgspec

from cachesvc import clock, metrics
from cachesvc.informers.answers import Answer, Pending, Reject, WatchHit, settled
from cachesvc.informers.entries.manager import Manager
from cachesvc.informers.entries.tenants import FIRST_MEMBERS_TIMEOUT
from cachesvc.informers.informer import Informer
from cachesvc.informers.merged import hits
from cachesvc.informers.merged.barriers import Barriers
from cachesvc.informers.merged.opening import Opening
from cachesvc.informers.merged.refusals import not_exact, refusal, too_large, why_uncovered, why_unselectable
from cachesvc.informers.merged.survey import MEMBERSHIP, Holdup, Survey
from cachesvc.informers.merged.view import View
from cachesvc.informers.merged.views import Views
from cachesvc.informers.reads.misses import index_in
from cachesvc.kube import Read, Reason, Verb
from cachesvc.kube.request import misused_parameter, strictest

_POLL = 0.02
_STARTING = Holdup(MEMBERSHIP, Reason.NOT_SYNCED, "has yet to load", FIRST_MEMBERS_TIMEOUT)
_CHANGING = Holdup(MEMBERSHIP, Reason.NOT_SYNCED, "is changing", FIRST_MEMBERS_TIMEOUT)
_OUT_OF_TOUCH = Holdup(MEMBERSHIP, Reason.TOO_STALE, "has been out of touch for longer than maxStaleness")


class MergedReads:
    def __init__(self, manager: Manager, views: Views, opening: Opening) -> None:
        self._registry = manager.registry
        self._tenants = manager.tenants
        self._views = views
        self._opening = opening

    def concerns(self, read: Read) -> bool:
        """In any API version, since forwarding another would show every namespace."""
        target = read.target
        return not (target.namespace or target.name) and bool(self._views.showing(target.resource))

    def resolve(self, read: Read, arrived: float) -> Answer | Pending:
        if read.query.send_initial_events is False and (plain := _without_initial_events(read)):
            return Pending(partial(self._skip_initial_events, plain, arrived))
        if isinstance(view := self._choose(read), Reject):
            return view
        if view.is_open and not why_unselectable(view, read)[0]:
            barriers = self._barriers_for(view, read, arrived)
            survey, holdups = self._review(view, read, barriers, now := clock.now())
            if not holdups:
                return self._answer(view, read, barriers, survey, now)
        return Pending(partial(self._conclude, read, arrived))

    def _choose(self, read: Read) -> View | Reject:
        if misuse := misused_parameter(read):
            return Reject(Reason.PARAMETER, misuse)
        if read.bypass and (reason := _why_never(read)):
            is_exact = reason is Reason.PARAMETER and _is_exact_list(read)
            return not_exact(read.query.version or 0) if is_exact else refusal(read, reason)
        if read.query.continue_token and not (read.query.page and read.verb is Verb.LIST):
            return refusal(read, Reason.PARAMETER)
        resource, reason = read.target.resource, None
        for view in self._views.by_resource.get(resource, ()):
            if not (reason := why_uncovered(view, read)):
                return view
        # An entry that names no version has none until discovery has seen its CRD.
        is_versioned = any(view.scope.resource.version for view in self._views.showing(resource))
        return refusal(read, reason or (Reason.UNCOVERED_VERSION if is_versioned else Reason.NO_INFORMER))

    def _barriers_for(self, view: View, read: Read, arrived: float) -> Barriers:
        is_live = read.freshness.live or (
            read.means_current_state(strictest(each.entry.config.plain_reads for each in view.entries))
            and not index_in(read, self._registry.routes.find(read.target.resource, ""))
        )
        return Barriers(view, self._tenants, self._registry, read, is_live, arrived)

    def _review(self, view: View, read: Read, barriers: Barriers, now: float) -> tuple[Survey, list[Holdup]]:
        """With no holdups, the read may be answered until the caller next gives way to the event loop."""
        view.refresh()
        if not view.has_started:
            survey = self._views.survey_of(view, now)
            return survey, survey.holdups or [_STARTING]
        if not hits.takes_current_state(read):
            survey = self._views.survey_of(view, now, read.selector)
            return survey, [_OUT_OF_TOUCH] if survey.is_too_stale else []
        behind = barriers.review(now)
        is_exact = read.freshness.max_age is not None or bool(barriers.confirmed)
        survey = self._views.survey_of(view, now, read.selector, barriers.confirmed if is_exact else None)
        return survey, [*survey.holdups, *behind, *(() if self._tenants.is_settled else [_CHANGING])]

    async def _conclude(self, read: Read, arrived: float) -> Answer:
        barriers, wait = None, _Wait()
        while isinstance(view := self._choose(read), View):
            if barriers is None or barriers.view is not view:
                barriers = self._barriers_for(view, read, arrived)
            survey, holdups = self._review(view, read, barriers, now := clock.now())
            if holdups:
                if late := wait.first_expired(holdups, now):
                    wait.count("timed-out")
                    return (
                        Reject(late.reason, late.status)
                        if late.status
                        else refusal(read, late.reason, str(late))
                    )
                barriers.hasten(now)
                await _next_change(barriers.awaited)
            elif not view.is_open:
                if trouble := await self._opening.attempt(view):
                    return refusal(read, *trouble)
            elif (unselectable := why_unselectable(view, read))[0]:
                if reason := await self._learn_fields(view, *unselectable, now - arrived):
                    return refusal(read, reason)
            else:
                wait.count("caught-up")
                return await settled(self._answer(view, read, barriers, survey, now))
        return view

    async def _learn_fields(
        self, view: View, reason: Reason | None, unasked: list[str], waited: float
    ) -> Reason | None:
        if not (unasked and view.sample):
            return reason
        if waited > FIRST_MEMBERS_TIMEOUT:
            return Reason.NOT_SYNCED
        self._registry.resolver_of(view.sample).ask_about(unasked)
        await _next_change([view.sample])
        return None

    async def _skip_initial_events(self, read: Read, arrived: float) -> Answer:
        answer = await settled(self.resolve(read, arrived))
        if isinstance(answer, WatchHit):
            answer.initial = None
        return answer

    def _answer(
        self, view: View, read: Read, barriers: Barriers, survey: Survey, now: float
    ) -> Answer | Pending:
        assert view.state.watchers
        least, log = read.query.version or 0, view.state.watchers.log
        if least > log.version and hits.takes_current_state(read):
            if least > (reached := max(barriers.reached, log.version, self._opening.least_version(view))):
                return too_large(least, reached)
            log.note_bookmark(least)
        return hits.answer(view, read, survey, now)


class _Wait:
    """A read waits for as long as members keep passing, as thousands may need a consistent list each."""

    def __init__(self) -> None:
        self._began = self._progressed_at = clock.now()
        self._held: set[tuple[str, Reason]] = set()
        self._was_fenced = False

    def first_expired(self, holdups: list[Holdup], now: float) -> Holdup | None:
        before, self._held = self._held, {each[:2] for each in holdups}
        self._was_fenced = self._was_fenced or any(each.reason is Reason.FENCE for each in holdups)
        if before - self._held - {_CHANGING[:2]}:
            self._progressed_at = now
        first = min(holdups, key=lambda each: each.patience)
        is_over = now - self._progressed_at >= first.patience or now - self._began > FIRST_MEMBERS_TIMEOUT
        return first if is_over else None

    def count(self, outcome: str) -> None:
        if self._was_fenced:
            metrics.FENCE_WAITS.labels(outcome).inc()
            metrics.FENCE_WAIT_SECONDS.observe(clock.now() - self._began)


def _why_never(read: Read) -> Reason | None:
    """For a read that one informer would leave to the apiserver."""
    query = read.query
    if read.bypass is not Reason.LIVE or read.freshness.only_if_cached:
        return read.bypass
    if read.form is None:
        return Reason.FORMAT
    is_plain = query.is_plain_watch() if read.verb is Verb.WATCH else query.is_plain_list()
    return None if is_plain and query.understood and not read.target.odd else Reason.PARAMETER


def _is_exact_list(read: Read) -> bool:
    """A version with a limit means exactly that version too."""
    query = read.query
    is_valid = query.understood and not query.continue_token and query.send_initial_events is None
    return (
        read.verb is Verb.LIST and is_valid and bool(query.version) and query.version_match in ("", "Exact")
    )


def _without_initial_events(read: Read) -> Read | None:
    """The plain watch that starts where a valid one with `sendInitialEvents=false` does."""
    query = replace(read.query, send_initial_events=None, version_match="")
    is_valid = read.verb is Verb.WATCH and read.query.version_match == "NotOlderThan"
    if not (is_valid and query.understood and query.is_plain_watch() and not read.target.odd):
        return None
    return msgspec.structs.replace(
        read, query=query, bypass=None if read.bypass is Reason.PARAMETER else read.bypass
    )


async def _next_change(informers: list[Informer]) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_POLL):
            await (informers[0].changed() if len(informers) == 1 else asyncio.Event().wait())
