from cachesvc import clock
from cachesvc.informers.informer.lag import Lag
from cachesvc.kube import Scope
from tests.support.parts import PODS, synced_informer, tell


def stream(lag, behind, start, end):
    """The cluster is at version t at time t, and its events come `behind` seconds late."""
    for now in range(start, end):
        lag.note_event(now - behind, now)
        if now % 15 == 0:
            lag.mark(now, now - behind, now, is_write=False)
        yield lag.seconds


def test_steady_lag_shows_once_a_mark_is_passed_and_then_stands():
    seconds = list(stream(Lag(), 10, 100, 200))
    assert seconds[:6] == [0] * 6
    assert set(seconds[15:]) == {10}


def test_healthy_watch_shows_none():
    assert set(stream(Lag(), 0, 100, 200)) == {0}


def test_next_mark_ends_it():
    list(stream(lag := Lag(), 10, 100, 149))
    assert list(stream(lag, 0, 149, 152)) == [10, 0, 0]


def test_write_is_a_mark_and_one_that_changed_nothing_does_not_hide_the_lag():
    lag = Lag()
    lag.mark(7, reached=5, now=100, is_write=True)
    lag.note_event(7, 104)
    lag.mark(9, reached=7, now=105, is_write=True)
    lag.note_event(9, 105.1)
    assert lag.seconds == 4


def test_bookmark_ends_it_only_if_the_resource_is_quiet():
    list(stream(lag := Lag(), 10, 100, 149))
    lag.note_bookmark(140, 150)
    assert lag.seconds == 10
    lag.note_bookmark(141, 210)
    assert lag.seconds == 0


def late_by_five_seconds():
    """The mark is the cluster's version, which other resources have taken far past this one's."""
    lag = Lag()
    lag.mark(1000, reached=5, now=100, is_write=False)
    lag.note_event(7, 105)
    assert lag.seconds == 5
    return lag


def test_quiet_bookmark_below_the_mark_ends_it_for_good():
    (lag := late_by_five_seconds()).note_bookmark(7, 165)
    assert lag.seconds == 0
    lag.note_event(1001, 200)
    assert lag.seconds == 0


def test_long_quiet_ends_it_where_no_bookmarks_come():
    (lag := late_by_five_seconds()).note_time(165)
    assert lag.seconds == 5
    lag.note_time(200)
    assert lag.seconds == 0


def resumed_after_30_s():
    informer, now = synced_informer(Scope(PODS), [], 10), clock.now()
    informer.lag.note_resumed(20, now - 30, now)
    return informer


def test_an_outage_counts_as_age_until_the_watch_has_replayed_it():
    informer = resumed_after_30_s()
    tell(informer, "ADDED", "a/p", 15)
    assert informer.age(clock.now()) >= 30
    tell(informer, "ADDED", "a/q", 20)
    assert informer.age(clock.now()) < 30


def test_a_silent_watch_has_no_more_to_replay_unless_it_has_broken_again():
    informer, later = resumed_after_30_s(), clock.now() + 3
    informer.sweep(later, is_watching=False)
    assert informer.age(later) >= 30
    informer.sweep(later)
    assert informer.age(later) < 30
