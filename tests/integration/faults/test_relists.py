"""A version expires: the informer lists again, and watchers get the difference."""

import pytest

from tests.integration.faults.cases import SHORTEST_BACKOFF, pauses, replay
from tests.support.faults import error_in_stream, refusal, resumed_watch, streaming_list
from tests.support.versions import version_of
from tests.support.waiting import wait_until

RED = {"colour": "red"}


@pytest.mark.parametrize("answer", [refusal(410), error_in_stream(410)], ids=["status", "event"])
def test_an_expired_version_is_tried_once_and_costs_one_relist(case, answer):
    case.create("gone")
    watch = case.start().watch()
    case.silence()
    case.delete("gone")
    case.churn("a")
    expired = case.informer["resourceVersion"]
    case.on(lambda seen: seen.query.get("resourceVersion") == expired and seen.is_watch, answer=answer)
    case.end()
    case.assert_converges(watch)
    assert len(case.seen(resumed_watch)) == 1
    assert case.metric("relists_total") == 1


def test_relists_back_off_when_every_watch_is_told_410(new_case):
    case = new_case("v1/secrets")
    case.on(resumed_watch, answer=error_in_stream(410))
    case.add()
    wait_until(lambda: len(case.seen(resumed_watch)) >= 3)
    first, second, *_ = pauses(case.seen(resumed_watch))
    assert first >= SHORTEST_BACKOFF
    assert second >= 2 * SHORTEST_BACKOFF


def change_everything(case):
    """Returns a watch of everything and one of red objects, once they have crossed a gap."""
    case.create("same", "changed", "deleted", "recreated", "leaves", labels=RED)
    case.create("enters")
    everything, red = case.start().watch(), case.watch("labelSelector=colour%3Dred")
    with case.gap():
        case.create("added", "fleeting", labels=RED)
        case.modify("changed")
        case.modify("enters", **RED)
        case.delete("recreated")
        case.create("recreated", labels=RED)
        case.modify("leaves", colour="blue")
        case.modify("changed")
        case.delete("fleeting")
        case.delete("deleted")
    case.assert_converges(everything, red)
    return everything, red


def test_the_difference_is_deletions_from_before_the_gap_and_then_changes_in_version_order(each_load):
    everything, red = change_everything(each_load)
    assert sorted(everything.summary[:2]) == [("DELETED", "deleted"), ("DELETED", "recreated")]
    assert everything.summary[2:] == [
        ("ADDED", "added"),
        ("MODIFIED", "enters"),
        ("ADDED", "recreated"),
        ("MODIFIED", "leaves"),
        ("MODIFIED", "changed"),
    ]
    assert sorted(red.summary[:3]) == [
        ("DELETED", "deleted"),
        ("DELETED", "leaves"),
        ("DELETED", "recreated"),
    ]
    assert red.summary[3:] == [
        ("ADDED", "added"),
        ("ADDED", "enters"),
        ("ADDED", "recreated"),
        ("MODIFIED", "changed"),
    ]
    for event in everything.events[:2] + red.events[:3]:
        assert version_of(event["object"]) == version_of(everything.listed)
        assert event["object"]["metadata"]["labels"] == RED


def test_a_client_cut_off_anywhere_in_the_difference_resumes_to_the_right_state(case):
    watches = change_everything(case)
    case.create("last", labels=RED)
    for watch in watches:
        wait_until(lambda watch=watch: ("ADDED", "last") in watch.summary)
        for received in range(len(watch.events) - 1):
            mirror = replay(watch.listed, watch.events[:received])
            resumed = case.watch_from(mirror.version, watch.query)
            wait_until(lambda resumed=resumed: ("ADDED", "last") in resumed.summary)
            mirror.strict = False
            for event in resumed.events:
                mirror.apply(event)
            assert mirror.objects == case.truth(watch.query), f"cut after {received} events"
            resumed.close()


def test_a_new_watch_cannot_start_from_the_cache_inside_a_gap(case):
    watch = case.start().watch()
    with case.gap():
        inside = case.create("a")
        case.create("b")
    case.assert_converges(watch)
    forwarded = case.watch_from(inside)
    assert forwarded.outcome == "version-too-old"
    forwarded.wait_for(1)
    assert forwarded.summary == [("ADDED", "b")]


def test_a_watcher_that_started_inside_the_gap_is_closed_with_no_event(case):
    case.start()
    with case.gap():
        ahead = case.watch_from(case.create("a"))
        assert ahead.outcome == "hit"
        # The difference would not tell this watcher, which has seen it, that it went.
        case.delete("a")
        case.create("b")
    assert ahead.wait_for_end() == "clean"
    assert ahead.events == []


def test_a_watcher_gets_earlier_events_first_and_later_ones_after_the_difference(case):
    watch = case.start().watch()
    case.create("before")
    watch.wait_for(1)
    with case.gap():
        case.delete("before")
        case.create("during")
    watch.wait_for(3)
    case.create("after")
    case.assert_converges(watch)
    assert watch.summary == [
        ("ADDED", "before"),
        ("DELETED", "before"),
        ("ADDED", "during"),
        ("ADDED", "after"),
    ]


def test_a_relist_that_finds_no_change_sends_no_event(case):
    case.create("a", "b")
    watch = case.start().watch()
    with case.gap():
        pass
    wait_until(lambda: case.metric("relists_total") == 1)
    case.create("last")
    case.assert_converges(watch)
    assert watch.summary == [("ADDED", "last")]
    assert len(case.seen(streaming_list)) == 2
