"""Wherever a forwarded watch is left, the cache goes on with exactly the rest of its events."""

import json

from hypothesis import assume, given
from hypothesis import strategies as st

from cachesvc.informers.watch.progress import Progress, Step, step_of
from tests.support.parts import drained, subscribe, synced_informer, tell
from tests.support.strategies import pod_at

KEYS = ["a/p", "a/q", "b/p", "b/q"]
# Each is one revision of etcd: a write, several deletions, or another resource's, which a bookmark tells.
REVISIONS = st.lists(
    st.one_of(st.sampled_from(KEYS), st.lists(st.sampled_from(KEYS), unique=True), st.none()), max_size=12
)


def play(revisions):
    """The events, and the objects' versions at each version from 1."""
    state, events = dict.fromkeys(KEYS, 1), []
    states = {1: dict(state)}
    for version, revision in enumerate(revisions, 2):
        if revision is None:
            events.append(Step("BOOKMARK", "", version))
        elif isinstance(revision, str):
            events.append(Step("MODIFIED" if revision in state else "ADDED", revision, version))
            state[revision] = version
        else:
            events += [Step("DELETED", key, version) for key in revision if state.pop(key, None)]
        states[version] = dict(state)
    return events, states


@given(REVISIONS, st.sampled_from(["", "a/"]), st.booleans(), st.data())
def test_cache_goes_on_with_no_event_lost_or_repeated(revisions, prefix, begins_with_state, data):
    events, states = play(revisions)
    start, floor = (data.draw(st.sampled_from(sorted(states))) for _ in range(2))
    stream = [it for it in events if it.version > start and (not it.key or it.key.startswith(prefix))]
    progress = Progress(None if begins_with_state else start)
    if begins_with_state:
        initial = [Step("ADDED", *each) for each in states[start].items() if each[0].startswith(prefix)]
        stream = [*data.draw(st.permutations(initial)), *stream]
    relayed = data.draw(st.integers(0, len(stream)))
    for step in stream[:relayed]:
        progress.note(step)
    assume(progress.can_resume_in(floor))

    pods = [pod_at(*key.split("/"), version) for key, version in states[floor].items()]
    informer, later = (
        synced_informer(pods=pods, version=floor),
        [e for e in events if e.key and e.version > floor],
    )
    heard = data.draw(st.integers(0, len(later)))
    for step in later[:heard]:
        tell(informer, *step[:3])
    path = f"/api/v1/{prefix and 'namespaces/a/'}pods?watch=1&resourceVersion={progress.version}"
    subscription = subscribe(informer, path)
    subscription.leave_out(progress.sent)
    for step in later[heard:]:
        tell(informer, *step[:3])
    assert drained(subscription) == [step[:3] for step in stream[relayed:] if step.key]


def test_initial_events_give_no_position():
    progress = Progress(None)
    for step in (Step("ADDED", "a/p", 9), Step("ADDED", "a/q", 4)):
        progress.note(step)
    assert not progress.can_resume_in(1)


def test_streaming_list_stays_until_its_client_has_the_closing_bookmark():
    progress = Progress(None, awaits_end_bookmark=True)
    progress.note(Step("MODIFIED", "a/p", 9))
    assert not progress.can_resume_in(1)
    metadata = {"resourceVersion": "9", "annotations": {"k8s.io/initial-events-end": "true"}}
    progress.note(step_of(json.dumps({"type": "BOOKMARK", "object": {"metadata": metadata}}).encode()))
    assert progress.can_resume_in(9)


def test_deletion_at_the_floor_needs_word_that_no_other_shares_its_version():
    progress = Progress(5)
    progress.note(Step("DELETED", "a/p", 9))
    progress.note(Step("BOOKMARK", "", 9))
    assert (progress.can_resume_in(8), progress.can_resume_in(9)) == (True, False)
    progress.note(Step("BOOKMARK", "", 10))
    assert progress.can_resume_in(9)


@given(st.binary() | st.just(b'{"type":"ADDED","object":{"metadata":{"resourceVersion":"x"}}}'))
def test_watch_stays_after_an_event_that_cannot_be_read(line):
    progress = Progress(5)
    progress.note(step_of(line))
    assert not progress.can_resume_in(1)
