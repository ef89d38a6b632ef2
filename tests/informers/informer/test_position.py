"""Where an informer resumes its watch. Time is a number here, so nothing waits."""

from cachesvc import clock
from cachesvc.informers.informer.contents import Position
from cachesvc.kube.scope import Scope
from cachesvc.kube.wire import Event
from tests.support.parts import WIDGETS, synced_informer, tell
from tests.support.strategies import encoded


def bookmark(informer, version):
    informer.apply(Event("BOOKMARK", encoded({"metadata": {"resourceVersion": str(version)}})))


def sweep(informer, began, seconds, is_watching=True):
    for second in seconds:
        informer.sweep(began + second, is_watching)


def test_quiet_informer_of_a_busy_custom_resource_resumes_from_its_bookmark():
    """The apiserver keeps about 75 s of a busy resource, so the version of the load would get 410."""
    informer, began = synced_informer(Scope(WIDGETS), version=10), clock.now()
    sweep(informer, began, range(60))
    bookmark(informer, 310)
    sweep(informer, began, range(60, 90))
    assert informer.resume_version == 310


def test_custom_resource_resumes_from_before_the_events_that_an_old_schema_may_have_pruned():
    informer, began = synced_informer(Scope(WIDGETS), version=10), clock.now()
    sweep(informer, began, range(60))
    tell(informer, "ADDED", "a/p", 11)
    sweep(informer, began, range(60, 65))
    assert informer.resume_version == 10
    # However long the outage lasts, that event came in the last seconds of its watch.
    sweep(informer, began, range(65, 200), is_watching=False)
    assert informer.resume_version == 10


def test_built_in_resource_resumes_from_its_last_event_unless_that_is_a_deletion():
    informer = synced_informer(version=10)
    tell(informer, "ADDED", "a/p", 11)
    assert informer.resume_version == 11
    tell(informer, "DELETED", "a/p", 20)
    assert informer.resume_version == 19


def test_version_of_a_deletion_is_not_reached_while_more_may_share_it():
    position = Position.listed_at(10, now=0)
    position.advance_by_deletion(11, expects_more=False)
    assert position.has_reached(11)
    position.advance_by_deletion(11, expects_more=True)
    assert not position.has_reached(11)
    position.advance(12)
    assert position.has_reached(11)
