import pytest

from cachesvc.informers.answers import ListHit
from cachesvc.informers.informer.record import record
from cachesvc.informers.reads.decision import Wait
from cachesvc.informers.reads.readable import ReadState
from cachesvc.kube import Scope
from cachesvc.kube.observations import Absent, Present, Unknown, of_item
from tests.support.parts import PODS, WIDGETS, decided, selector, synced_informer, tell
from tests.support.strategies import encoded, pod_at

CHANGED = of_item(encoded(pod_at("a", "p", 11)), metadata_only=False)
METADATA = of_item(encoded(pod_at("a", "p", 11)), metadata_only=True)


@pytest.mark.parametrize(
    ("seen", "fields"), [(CHANGED, ""), (Absent("a/p", 11), ""), (METADATA, "status.phase!=Failed")]
)
def test_list_that_waits_for_an_unknown_outcome_is_not_let_through_by_another_reads_confirmation(
    seen, fields
):
    informer = synced_informer(Scope(PODS, selector(fields=fields)), [pod_at("a", "p", 5)], version=10)
    url, state = f"/api/v1/pods?fieldSelector={fields}", ReadState(arrived=2)
    record(informer, PODS, Unknown("a", "p"), now=1)
    assert isinstance(decided(url, informer, state=state), Wait)
    record(informer, PODS, seen, now=4, sent_at=3)
    assert isinstance(decided(url, informer, state=state), Wait)
    tell(informer, "DELETED" if isinstance(seen, Absent) else "MODIFIED", "a/p", 11)
    tell(informer, "ADDED", "a/q", 12)
    assert isinstance(decided(url, informer, state=state), ListHit)


def test_confirmation_alone_holds_back_no_read_that_came_before_it():
    informer = synced_informer(pods=[pod_at("a", "p", 5)], version=10)
    record(informer, PODS, CHANGED, now=4, sent_at=3)
    assert [type(decided("/api/v1/pods", informer, state=ReadState(arrived))) for arrived in (2, 5)] == [
        ListHit,
        Wait,
    ]


@pytest.mark.parametrize(
    ("nodes", "is_fenced"), [(["old", "old"], False), (["new", "old"], True), (["old", "new", "old"], True)]
)
def test_event_must_agree_with_every_body_that_was_shown_at_its_version(nodes, is_fenced):
    """After a CRD's edit, a write's response has the new schema, and a forwarded watch still the old."""
    informer = synced_informer(Scope(WIDGETS))
    for node in nodes:
        record(informer, WIDGETS, Present("a/p", 2, encoded(pod_at("a", "p", 2, node=node))), now=0)
    tell(informer, "ADDED", "a/p", 2, node="old")
    assert informer.fences.bodies.include("a/p") is is_fenced


@pytest.mark.parametrize(
    ("resource", "seen", "sent_at", "is_resolved"),
    [
        (PODS, CHANGED, 3, True),
        (PODS, METADATA, 3, True),
        (WIDGETS, CHANGED, 3, True),
        pytest.param(PODS, CHANGED, 0.5, False, id="sent earlier"),
        pytest.param(PODS, CHANGED, None, False, id="an event, or from the apiserver's cache"),
        pytest.param(PODS, Unknown("a", "p"), 3, False, id="a 404 has no version"),
        pytest.param(WIDGETS, METADATA, 3, False, id="metadata cannot show a pruned event"),
    ],
)
def test_unknown_outcome_is_resolved_only_by_a_later_consistent_answer(resource, seen, sent_at, is_resolved):
    informer = synced_informer(Scope(resource), [pod_at("a", "p", 5)], version=10)
    record(informer, resource, Unknown("a", "p"), now=1)
    tell(informer, "MODIFIED", "a/p", 11)
    record(informer, resource, seen, 4, sent_at)
    assert isinstance(decided(resource.path(""), informer), ListHit) is is_resolved


def test_unknown_outcomes_end_when_the_informer_reaches_a_version_that_the_cluster_had_later():
    informer = synced_informer(version=10)
    unknown = informer.fences.unknown
    for name, now in (("before", 1), ("after", 3)):
        record(informer, PODS, Unknown("a", name), now)
    unknown.note_cluster_version(12, began=2)
    standing = []
    for version in (11, 12):
        tell(informer, "ADDED", f"b/p{version}", version)
        informer.fences.sweep()
        standing.append([each.name for each in unknown.standing_at(4)])
    assert standing == [["before", "after"], ["after"]]
