import random

import pytest

from cachesvc.informers.informer import Health, RewoundError, State
from cachesvc.informers.reflector.phases import Retry
from cachesvc.kube import Status
from cachesvc.kube.objects import MalformedError, UnorderedVersionError
from cachesvc.upstream.discovery import NotServedError
from cachesvc.upstream.errors import ApiError, UnreachableError

CUT = UnreachableError("cut")


def answer(code, retry_after=None):
    return ApiError(Status(code, "no"), retry_after)


class Attempts:
    """Carries the health and the time from one failure to the next, as a reflector does."""

    def __init__(self, loaded=True):
        self.retry, self.now, self._loaded = Retry(), 0, loaded
        self.health = Health(State.SYNCED if loaded else State.SYNCING)

    def fail(self, error, answered=False):
        recovery = self.retry.after(error, self.health, self._loaded, answered, self.now)
        self.health, self.now = recovery.health, self.now + recovery.delay
        return recovery

    def fail_for(self, seconds, error):
        recoveries, end = {}, self.now + seconds
        while (moment := self.now) < end:
            recoveries[moment] = self.fail(error)
        return recoveries


@pytest.fixture(autouse=True)
def least_jitter(monkeypatch):
    monkeypatch.setattr(random, "uniform", min)


@pytest.mark.parametrize(
    ("error", "if_loaded", "if_not"),
    [
        *((each, State.DISCONNECTED, State.SYNCING) for each in (CUT, MalformedError(), KeyError())),
        *((answer(code), State.DISCONNECTED, State.SYNCING) for code in (401, 410, 429, 500, 503)),
        (answer(403), State.FORBIDDEN, State.FORBIDDEN),
        *((answer(code), State.MISSING, State.MISSING) for code in (404, 405)),
        *((each, State.MISSING, State.MISSING) for each in (NotServedError(), UnorderedVersionError())),
    ],
    ids=str,
)
def test_first_failure_sets_the_state_and_keeps_the_objects(error, if_loaded, if_not):
    recoveries = [Attempts(loaded).fail(error) for loaded in (True, False)]
    assert [(each.health.state, each.forget) for each in recoveries] == [(if_loaded, None), (if_not, None)]


def test_etcd_restore_drops_the_objects_at_once():
    recovery = Attempts().fail(RewoundError("it went back"))
    assert (recovery.health.state, recovery.forget.code) == (State.SYNCING, 410)


def test_bug_is_named_by_its_type_and_never_quoted():
    assert Attempts().fail(KeyError("a secret")).health.error == "internal error (KeyError)"


@pytest.mark.parametrize(
    ("jitter", "delays"),
    [(min, [0.8, 1.6, 3.2, 6.4, 12.8, 15, 15]), (max, [1.6, 3.2, 6.4, 12.8, 25.6, 30, 30])],
)
def test_delay_doubles_up_to_30_seconds_and_starts_again_after_success(monkeypatch, jitter, delays):
    monkeypatch.setattr(random, "uniform", jitter)
    attempts = Attempts()
    assert [attempts.fail(CUT).delay for _ in delays] == delays
    attempts.retry.reset()
    assert attempts.fail(CUT).delay == delays[0]


@pytest.mark.parametrize(
    ("error", "answered", "delay", "shortest"),
    [
        *((each, False, 6.4, 0.8) for each in (CUT, answer(502), answer(503), answer(504))),
        *((each, False, 6.4, 6.4) for each in (answer(401), answer(429), answer(500), MalformedError())),
        (CUT, True, 6.4, 6.4),
        (answer(503), True, 6.4, 6.4),
        (answer(503, retry_after=1), False, 6.4, 6.4),
        (answer(429, retry_after=20), False, 20, 20),
        (answer(429, retry_after=86400), False, 300, 300),
    ],
    ids=str,
)
def test_fourth_wait_obeys_retry_after_and_only_an_outages_may_be_cut_short(error, answered, delay, shortest):
    attempts = Attempts()
    recovery = [attempts.fail(error, answered) for _ in range(4)][-1]
    assert (recovery.delay, recovery.shortest) == (delay, shortest)


def test_first_failure_after_an_outage_is_over_waits_only_briefly():
    attempts = Attempts()
    attempts.fail_for(60, CUT)
    assert [attempts.fail(answer(410), answered=True).delay for _ in range(2)] == [0.8, 1.6]


@pytest.mark.parametrize("jitter", [min, max])
@pytest.mark.parametrize("code", [403, 404])
def test_refusal_is_tried_every_few_seconds_and_drops_the_objects_after_ten(monkeypatch, code, jitter):
    monkeypatch.setattr(random, "uniform", jitter)
    recoveries = Attempts().fail_for(60, error := answer(code))
    assert all(0 < each.delay <= 3 for each in recoveries.values())
    assert 10 <= min(moment for moment, each in recoveries.items() if each.forget) < 10.1
    for moment, each in recoveries.items():
        assert each.forget == each.health.lasting_refusal == (error.status if moment >= 10 else None)


def test_outage_does_not_end_a_refusal_and_does_not_count_towards_its_ten_seconds():
    attempts = Attempts()
    attempts.fail(answer(403))
    attempts.fail_for(60, CUT)
    assert attempts.health == Health(State.FORBIDDEN, "cut")
    assert attempts.fail(answer(403)).forget is None


def test_refusal_that_returns_after_success_gets_its_ten_seconds_again():
    attempts = Attempts()
    attempts.fail_for(60, answer(403))
    attempts.health = Health(State.SYNCED)
    assert attempts.fail(answer(403))[:2] == (Health(State.FORBIDDEN, "no"), None)
