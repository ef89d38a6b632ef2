"""The elector against the real apiserver, with a clock that the test moves."""

import asyncio
from dataclasses import dataclass

import pytest

from cachesvc.config.queues import LeaseName
from cachesvc.queues.deletions import Deletions, Finished
from cachesvc.queues.elector import Elector
from cachesvc.queues.lease import LeaseClient
from cachesvc.upstream.auth.rotation import RotatingCredentials
from cachesvc.upstream.client import Upstream
from tests.support.faults import refusal


@dataclass
class Member:
    deletions: Deletions
    name: str = "q"
    wants_lease: bool = True
    has_writes_in_flight: bool = False

    def review(self):
        pass


class Candidate:
    def __init__(self, runner, upstream, namespace, identity):
        self.now = self.elections = 0
        self.member = Member(Deletions(lambda: self.now))
        client = LeaseClient(upstream, LeaseName(namespace, "lock"))
        self.elector = Elector(client, identity, self._on_elected, lambda: self.now)
        self.elector.members.append(self.member)
        self._runner = runner

    def term_at(self, now):
        self.now = now
        self._runner.run(self.elector.step())
        return self.elector.term

    def _on_elected(self):
        self.elections += 1


@pytest.fixture
def candidates(hop, tmp_path, namespace):
    async def connect():
        return Upstream(RotatingCredentials(str(hop.kubeconfig(tmp_path / "kubeconfig")), None, {}))

    with asyncio.Runner() as runner:
        upstream = runner.run(connect())
        yield [Candidate(runner, upstream, namespace, identity) for identity in "ab"]
        runner.run(upstream.close())


@pytest.fixture
def lease(namespace):
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/lock"


def test_lease_is_taken_15_s_after_its_last_renewal_was_seen(api, candidates, lease):
    a, b = candidates
    assert [a.term_at(0), b.term_at(0), a.term_at(2), b.term_at(14), b.term_at(28.9)] == [1, 0, 1, 0, 0]
    assert [b.term_at(29), a.term_at(4), a.elector.holder] == [1, 0, "b"]
    spec = api.get(lease).json["spec"]
    assert (spec["holderIdentity"], spec["leaseDurationSeconds"], spec["leaseTransitions"]) == ("b", 15, 1)


def test_another_holders_duration_counts_and_its_timestamps_do_not(api, candidates, lease):
    spec = {"holderIdentity": "go", "leaseDurationSeconds": 60, "renewTime": "2001-01-01T00:00:00.000000Z"}
    api.post(
        lease.removesuffix("/lock"), {"metadata": {"name": "lock", "labels": {"a": "b"}}, "spec": spec}
    ).ok()
    assert [candidates[0].term_at(now) for now in (0, 59, 60)] == [0, 0, 1]
    assert api.get(lease).json["metadata"]["labels"] == {"a": "b"}


def test_term_ends_10_s_after_the_last_renewal_and_never_resumes(hop, candidates):
    a = candidates[0]
    assert a.term_at(0) == 1
    outage = hop.on(bool, answer=refusal(503))
    assert a.term_at(9.9) == 1
    a.now = 10
    assert a.elector.term == 0
    outage.times = 0
    assert (a.term_at(11), a.elections) == (2, 2)


def test_renewal_whose_answer_was_lost_does_not_end_the_term(hop, candidates):
    a = candidates[0]
    hop.on(lambda seen: seen.method == "PUT", lose_response=True, times=1)
    assert [a.term_at(now) for now in (0, 2, 4, 13)] == [1] * 4


def test_deleted_lease_starts_a_new_term(api, candidates, lease):
    a = candidates[0]
    assert a.term_at(0) == 1
    api.delete(lease).ok()
    assert a.term_at(2) == 2


def test_deleting_the_lease_gives_no_second_leader(api, candidates, lease):
    a, b = candidates
    assert [a.term_at(0), b.term_at(0)] == [1, 0]
    api.delete(lease).ok()
    assert [b.term_at(now) for now in (1, 14.9, 15)] == [0, 0, 1]


def test_standby_learns_from_the_lease_what_the_leader_has_finished(candidates):
    a, b = candidates
    a.member.deletions.note_told(age=0)
    b.member.deletions.forget = (heard := []).append
    assert [a.term_at(0), b.term_at(0)] == [1, 0]
    a.now = 5
    a.member.deletions.note_told(age=1)
    assert [a.term_at(6), b.term_at(6)] == [1, 0]
    assert heard == [Finished(start=6, end=2)]


def test_unwanted_lease_is_released_once_claimed_writes_are_over(candidates):
    a, b = candidates
    assert [a.term_at(0), b.term_at(0)] == [1, 0]
    a.member.wants_lease, a.member.has_writes_in_flight = False, True
    assert [a.term_at(14), b.term_at(20)] == [0, 0]
    a.member.has_writes_in_flight = False
    assert [a.term_at(21), b.term_at(21)] == [0, 1]
