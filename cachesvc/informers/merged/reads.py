"""Decides on a read of a merged view, and waits where that will help."""

import asyncio
import contextlib
from functools import partial

from cachesvc import clock, metrics
from cachesvc.informers.answers import Answer, Forward, Pending, Reject
from cachesvc.informers.informer import Informer, State
from cachesvc.informers.manager.manager import Manager
from cachesvc.informers.manager.tenants import FIRST_MEMBERS_TIMEOUT
from cachesvc.informers.merged import hits
from cachesvc.informers.merged.barriers import Barriers
from cachesvc.informers.merged.laggards import Trial
from cachesvc.informers.merged.opening import Opening
from cachesvc.informers.merged.refusals import refusal, too_large, why_uncovered, why_unselectable
from cachesvc.informers.merged.survey import Survey, warning
from cachesvc.informers.merged.view import View
from cachesvc.informers.merged.views import Views
from cachesvc.informers.reads.waiting import EVENT_HEAD_START, LONGEST_WAIT
from cachesvc.kube import Read, Reason, Verb
from cachesvc.kube.request import misused_parameter

# For trouble that is no one member's. It is as long as the apiserver waits for a version.
_PATIENCE = 3.0
_POLL = 0.02
# Lookups run a few at a time, so more than this in one round would only wait in line.
_MOST_HASTENED = 64


class MergedReads:
    def __init__(self, manager: Manager, views: Views, opening: Opening) -> None:
        self._registry = manager.registry
        self._views = views
        self._opening = opening
        self._progress = views.progress

    def concerns(self, read: Read) -> bool:
        target, merged = read.target, self._views.by_resource
        if target.namespace or target.name:
            return False
        # An entry that names no version has none until discovery has seen its CRD.
        return target.resource in merged or target.resource._replace(version="") in merged

    def resolve(self, read: Read, arrived: float) -> Answer | Pending:
        if isinstance(view := self._choose(read), View):
            if view.is_open and not why_unselectable(view, read)[0]:
                barriers = Barriers(read.selector, read.query.version or 0, arrived, self._progress)
                if not self._blocking(view, read, barriers, arrived):
                    return self._answer(view, read, barriers, arrived)
                return Pending(partial(self._conclude, read, barriers))
            return Pending(partial(self._conclude, read, None))
        return view

    def _choose(self, read: Read) -> View | Forward | Reject:
        if misuse := misused_parameter(read):
            return Reject(Reason.PARAMETER, misuse)
        is_own_page = read.query.page is not None and read.verb is Verb.LIST
        if read.freshness.live and not is_own_page and not read.freshness.only_if_cached:
            return Forward(read.bypass or Reason.LIVE)
        if read.bypass and not (is_own_page and read.bypass is Reason.LIVE):
            return refusal(read, read.bypass)
        if read.query.continue_token and not is_own_page:
            return refusal(read, Reason.PARAMETER)
        reason = None
        for view in self._views.by_resource.get(read.target.resource, ()):
            if not (reason := why_uncovered(view, read)):
                return view
        return refusal(read, reason or Reason.NO_INFORMER)

    async def _conclude(self, read: Read, barriers: Barriers | None) -> Answer:
        began = clock.now()
        while isinstance(view := self._choose(read), View) and not view.is_open:
            if trouble := await self._opening.attempt(
                view, may_wait=clock.now() - began < FIRST_MEMBERS_TIMEOUT + 1
            ):
                return refusal(read, *trouble)
        if not isinstance(view, View):
            return view
        if reason := await self._learn_fields(view, read):
            return refusal(read, reason)
        barriers = barriers or Barriers(read.selector, read.query.version or 0, clock.now(), self._progress)
        if late := await self._pass(view, read, barriers):
            return late
        if not view.is_open:
            return refusal(read, Reason.NOT_SYNCED)
        answer = self._answer(view, read, barriers, clock.now())
        return await answer.answer() if isinstance(answer, Pending) else answer

    async def _learn_fields(self, view: View, read: Read) -> Reason | None:
        began = clock.now()
        while True:
            view.catch_up()
            reason, unasked = why_unselectable(view, read)
            if not (unasked and view.sample):
                return reason
            if clock.now() - began > _PATIENCE:
                return Reason.NOT_SYNCED
            self._registry.resolver_of(view.sample).ask_about(unasked)
            await _next_change([view.sample])

    async def _pass(self, view: View, read: Read, barriers: Barriers) -> Reject | None:
        """It waits for as long as members keep passing, as thousands may need a consistent list each."""
        began = progressed_at = clock.now()
        reason = Reason.VERSION_AHEAD if read.query.version else Reason.FENCE
        trial, rounds = Trial(self._registry, view.controls, barriers), view.controls.answered
        fewest, late, gave_up = 0, None, False
        while not late and (blocking := self._blocking(view, read, barriers, now := clock.now())):
            is_outage = self._views.survey_of(view, now).is_disconnected
            hosts = view.distinct_hosts
            suspects = [] if is_outage or len(hosts) == 1 else list(filter(barriers.may_be_healthy, blocking))
            if overtaken := trial.overtaken(
                [it for it in suspects if it.scope.selector.namespace], hosts, now
            ):
                for host in overtaken:
                    barriers.give_up_on(host)
                fewest, gave_up = len(blocking), True
                continue
            if (
                not fewest
                or len(blocking) < fewest
                or (trial.is_under_way and view.controls.answered > rounds)
            ):
                progressed_at, fewest, rounds = now, len(blocking), view.controls.answered
            if now - progressed_at > (LONGEST_WAIT if is_outage else _PATIENCE):
                names = sorted(host.scope.selector.namespace or "the cluster" for host in blocking)
                late = refusal(read, reason, f"the informer of {names[0]} has not caught up; try again")
                continue
            for host in blocking[:_MOST_HASTENED]:
                unknown = barriers.held[host].unknown
                if now - began >= EVENT_HEAD_START or not host.fences.unknown.events_would_resolve(unknown):
                    self._registry.resolver_of(host).resolve(unknown)
            await _next_change(blocking)
        if fewest and reason is Reason.FENCE:
            metrics.FENCE_WAITS.labels("timed-out" if late or gave_up else "caught-up").inc()
            metrics.FENCE_WAIT_SECONDS.observe(clock.now() - began)
        return late

    def _blocking(self, view: View, read: Read, barriers: Barriers, now: float) -> list[Informer]:
        """A member in trouble is passed over, unless the trouble is everyone's."""
        view.catch_up()
        if not hits.takes_current_state(read):
            return []
        hosts = view.distinct_hosts if read.query.version or view.has_fences else []
        barriers.review(hosts, now)
        if (
            not barriers.held
            or len(barriers.held) == len(hosts)
            or self._views.survey_of(view, now).is_disconnected
        ):
            return list(barriers.held)
        return [it for it in barriers.held if not it.scope.selector.namespace or barriers.may_be_healthy(it)]

    def _answer(self, view: View, read: Read, barriers: Barriers, now: float) -> Answer | Pending:
        assert view.state.watchers
        max_age, least, log = read.freshness.max_age, read.query.version or 0, view.state.watchers.log
        # One that was passed over for its state must be named, however new that state is.
        skips_unsynced = any(it.health.state is not State.SYNCED for it in barriers.held)
        survey: Survey = self._views.survey_of(view, now, is_exact=skips_unsynced or max_age is not None)
        if survey.is_too_stale or (max_age is not None and int(survey.age) > max_age):
            return refusal(read, Reason.TOO_STALE)
        if least > log.version and hits.takes_current_state(read):
            if least > (reached := max(barriers.reached, log.version, self._opening.least_version(view))):
                return too_large(least, reached)
            log.note_bookmark(least)
        if stuck := [it.scope.selector.namespace for it in barriers.held if it.health.state is State.SYNCED]:
            behind = warning("shows the last known state of", stuck, "behind a write or a version")
            survey = survey._replace(warnings=(*survey.warnings, behind))
        return hits.answer(view, read, survey, now)


async def _next_change(hosts: list[Informer]) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_POLL):
            await (hosts[0].changed() if len(hosts) == 1 else asyncio.Event().wait())
