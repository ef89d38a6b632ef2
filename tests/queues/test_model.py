"""Random triggers, claims, failures, expiry, writes and relists, against what a worker may expect."""

import itertools
import math

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from cachesvc.queues.causes import REQUEST
from cachesvc.queues.claims import Claims, Outcome, Result
from cachesvc.queues.workqueue import WorkQueue

KEYS = list("abcde")
TIMEOUT, MAX_BACKOFF = 10, 0.03
keys = st.sampled_from(KEYS)
places = st.integers(0, 9)
results = st.sampled_from(
    [
        Result(Outcome.SUCCESS),
        Result(Outcome.REQUEUE, 5),
        Result(Outcome.ERROR, error="why"),
        Result(Outcome.UNSENT),
    ]
)


class Model(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.now = 0.0
        self.work = WorkQueue(lambda: self.now, MAX_BACKOFF)
        self.claims = Claims(self.work, lambda: self.now, TIMEOUT, lambda _: None)
        # What the model expects: from when each key is owed a claim, and the triggers still to come.
        self.owed = {}
        self.scheduled = []
        self.failures = dict.fromkeys(KEYS, 0)
        self.deadlines = {}  # Of open claims.
        self.ended = {}  # Claims whose results wait for a write.
        self.writes = []
        self.blocked = []
        self.all_claims = []

    @rule(key=keys, urgent=st.booleans())
    def trigger(self, key, urgent):
        self.work.add(key, urgent, REQUEST)
        self.owe(key, self.now)

    @rule(key=keys, delay=st.sampled_from([1, 7]))
    def trigger_later(self, key, delay):
        self.work.add_after(key, delay)
        self.scheduled.append((self.now + delay, key))

    @rule(changed=st.sets(keys))
    def relist(self, changed):
        for key in KEYS:
            self.trigger(key, key in changed)

    @rule(is_fenced=st.booleans())
    def take(self, is_fenced):
        key = self.work.take()
        assert key in self.due() if self.due() else key is None
        if key and is_fenced:
            self.blocked.append(key)
        elif key:
            self.grant(key)

    @precondition(lambda self: self.blocked)
    @rule(has_worker=st.booleans())
    def unblock(self, has_worker):
        (self.grant if has_worker else self.work.put_back)(self.blocked.pop(0))

    @precondition(lambda self: self.deadlines)
    @rule(place=places, result=results)
    def done(self, place, result):
        self.claims.end(claim := self.open_claim(place), result)
        self.note_end(claim, result)

    @precondition(lambda self: self.deadlines)
    @rule(place=places)
    def renew(self, place):
        self.claims.renew(claim := self.open_claim(place))
        self.deadlines[claim] = self.now + TIMEOUT

    @precondition(lambda self: self.deadlines)
    @rule(place=places)
    def begin_write(self, place):
        self.claims.begin_write(claim := self.open_claim(place))
        self.writes.append(claim)

    @precondition(lambda self: self.writes)
    @rule()
    def end_write(self):
        self.claims.end_write(claim := self.writes.pop(0))
        self.settle(claim)

    @rule()
    def lose_the_lease(self):
        self.claims.revoke_all()
        for claim in list(self.deadlines):
            self.note_end(claim, Result(Outcome.REVOKED))

    @rule(seconds=st.sampled_from([0.004, 0.007, 0.03, 4, 11]))
    def pass_time(self, seconds):
        self.now += seconds
        while self.claims.expire_one() or self.work.release_due():
            pass
        for claim in [claim for claim, deadline in self.deadlines.items() if deadline <= self.now]:
            self.note_end(claim, Result(Outcome.EXPIRED))
        for at, key in self.scheduled:
            if at <= self.now:
                self.owe(key, self.now)
        self.scheduled = [(at, key) for at, key in self.scheduled if at > self.now]

    @invariant()
    def exactly_the_keys_that_are_owed_wait(self):
        assert self.work.waiting == len(self.due())

    @invariant()
    def only_open_claims_are_honoured(self):
        assert len(self.claims) == len(self.deadlines)
        assert {claim for claim in self.all_claims if self.claims.find(claim.id)} == self.deadlines.keys()

    def teardown(self):
        """However many changes keep coming, each key that is owed gets its turn."""
        while self.writes:
            self.end_write()
        while self.blocked:
            self.unblock(has_worker=False)
        self.pass_time(TIMEOUT)
        self.pass_time(TIMEOUT)
        starving = set(self.owed)
        for number in range(10 * len(KEYS)):
            self.work.add(f"new-{number}", True, REQUEST)
            starving.discard(key := self.work.take())
            self.work.succeed(key)
        assert not starving

    def due(self):
        busy = {claim.key for claim in [*self.deadlines, *self.ended]} | set(self.blocked)
        return {key for key, at in self.owed.items() if at <= self.now} - busy

    def owe(self, key, at):
        self.owed[key] = min(self.owed.get(key, math.inf), at)

    def open_claim(self, place):
        return list(self.deadlines)[place % len(self.deadlines)]

    def grant(self, key):
        assert key not in [claim.key for claim in [*self.deadlines, *self.writes]]
        claim = self.claims.grant(key)
        assert claim.attempt == self.failures[key] + 1
        assert claim.id not in [each.id for each in self.all_claims]
        del self.owed[key]
        self.deadlines[claim] = self.now + TIMEOUT
        self.all_claims.append(claim)

    def note_end(self, claim, result):
        del self.deadlines[claim]
        self.ended[claim] = result
        self.settle(claim)

    def settle(self, claim):
        if claim not in self.ended or claim in self.writes:
            return
        key, (outcome, requeue_after, _) = claim.key, self.ended.pop(claim)
        if outcome in (Outcome.ERROR, Outcome.EXPIRED):
            self.owe(key, self.now + min(0.005 * 2 ** self.failures[key], MAX_BACKOFF))
            self.failures[key] += 1
        elif outcome in (Outcome.UNSENT, Outcome.REVOKED):
            self.owe(key, self.now)
        else:
            self.failures[key] = 0
            if requeue_after:
                self.owe(key, self.now + requeue_after)


TestModel = Model.TestCase
TestModel.settings = settings(stateful_step_count=60)


def test_backoff_doubles_from_5_ms_to_its_limit_and_never_overflows():
    now, delays = [0.0], []
    work = WorkQueue(lambda: now[0], max_backoff=300)
    work.add("a", True, REQUEST)
    for _ in range(2000):
        work.fail(work.take(), "why")
        delays.append(round(work.next_due - now[0], 3))
        now[0] = work.next_due
        assert work.release_due()
    assert (delays[:4], delays[-1]) == ([0.005, 0.01, 0.02, 0.04], 300)


# From just under a power of two, a second more loses a digit.
@pytest.mark.parametrize("start", [1000.0, 1023.1, 1023.3, 1023.7])
def test_backoff_of_a_second_is_never_taken_for_a_shorter_one(start):
    work = WorkQueue(itertools.count(start, 1e-6).__next__, max_backoff=1)
    is_shorter = []
    for _ in range(10):
        work.add("a", True, REQUEST)
        work.fail(work.take(), "why")
        is_shorter.append(work.has_backoff_under(1))
    assert is_shorter == [True] * 8 + [False] * 2


def test_changes_go_first_but_for_one_routine_key_in_ten():
    work = WorkQueue(lambda: 0, max_backoff=1)
    for number in range(20):
        work.add(f"routine-{number}", False, REQUEST)
        work.add(f"change-{number}", True, REQUEST)
    order = [work.take() for _ in range(20)]
    assert [place for place, key in enumerate(order) if key.startswith("routine")] == [9, 19]
