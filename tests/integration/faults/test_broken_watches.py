"""The upstream watch breaks, and the informer resumes it with no event lost or repeated."""

import json

import pytest

from tests.support.faults import error_in_stream, error_line, resumed_watch
from tests.support.hop import informer_watch
from tests.support.waiting import wait_until


@pytest.mark.parametrize(
    "last_words",
    [
        pytest.param(b"", id="closed"),
        pytest.param(b'{"type":"ADDED","object":{"metadata":{"name":"hal', id="closed inside an event"),
        pytest.param(error_line(500), id="ERROR 500"),
    ],
)
def test_a_watch_that_ends_is_resumed(case, last_words):
    watch = case.start().watch()
    case.churn("before")
    case.silence()
    case.churn("during")
    case.end(last_words)
    case.assert_missed_nothing(watch)


def test_a_watch_cut_inside_an_event_is_resumed(each_load):
    case = each_load
    case.on(informer_watch, times=2, cut_after=1000)
    watch = case.start().watch()
    case.churn("a")
    case.assert_missed_nothing(watch)
    assert case.seen(lambda seen: seen.fate == "cut")


def test_a_dead_connection_is_replaced_by_a_new_one(own_case):
    case = own_case(watchIdleTimeout="1s")
    watch = case.start().watch()
    # Dead before the response's head, then inside an event, then between events.
    case.on(resumed_watch, times=1, delay=600)
    halved = case.on(resumed_watch, times=1, edit=lambda line: line[:40])
    case.silence()
    case.churn("a")
    wait_until(lambda: halved.times == 0)
    watch.wait_for(4)
    case.silence()
    case.churn("b")
    case.assert_missed_nothing(watch)

    watches = case.seen(informer_watch)
    assert len({seen.peer for seen in watches}) == len(watches) >= 4
    wait_until(lambda: not any(seen.open for seen in watches[:3]))


def _edited(change):
    def edit(line):
        event = json.loads(line)
        change(event)
        return json.dumps(event).encode() + b"\n"

    return edit


GARBLES = {
    "truncated": lambda line: line[:-20] + b"\n",
    "an HTML page": lambda line: b"<html>502 Bad Gateway</html>\n",
    "not UTF-8": lambda line: line.replace(b'"edit":"', b'"edit":"\xff'),
    "an unknown type": _edited(lambda event: event.update(type="CHANGED")),
    "a null object": _edited(lambda event: event.update(object=None)),
    "no name": _edited(lambda event: event["object"]["metadata"].pop("name")),
}


def _on_modified(garble):
    return lambda line: garble(line) if line.startswith(b'{"type":"MODIFIED"') else line


def test_an_invalid_event_is_fetched_again_and_never_skipped(new_case, subtests):
    cases = {name: new_case() for name in GARBLES}
    for name, case in cases.items():
        case.on(informer_watch, times=1, edit=_on_modified(GARBLES[name]))
    watches = {name: case.start().watch() for name, case in cases.items()}
    for case in cases.values():
        case.churn("a")
    for name, case in cases.items():
        with subtests.test(name):
            case.assert_missed_nothing(watches[name])
            assert case.seen(resumed_watch)


def test_an_event_that_is_invalid_every_time_is_passed_by_a_relist(case):
    case.on(informer_watch, edit=_on_modified(GARBLES["truncated"]))
    watch = case.start().watch()
    case.churn("a")
    case.assert_converges(watch)


def test_chunks_that_end_inside_a_character_are_joined(each_load):
    case = each_load
    case.on(lambda seen: True, split=1)
    text = {"metadata": {"annotations": {"text": "é☃𝄞\u2028\n" * 5}}}
    case.create("listed", "watched")
    case.api.patch(f"{case.path}/listed", text).ok()
    watch = case.start().watch()
    case.api.patch(f"{case.path}/watched", text).ok()
    case.assert_missed_nothing(watch)


def test_an_event_of_several_megabytes_is_delivered_whole(case):
    # The apiserver escapes each < as six bytes.
    data = {"escaped": "<" * 900_000, "wide": "☃" * 40_000}
    case.on(informer_watch, split=4099)
    case.create("listed", data=data)
    watch = case.start().watch()
    case.create("watched", data=data)
    case.assert_missed_nothing(watch)
    assert watch.events[0]["object"]["data"] == data
    assert len(case.sidecar.get(f"{case.path}/watched").body) > 5_000_000


@pytest.mark.parametrize("last_event", ["ADDED", "MODIFIED", "DELETED"])
def test_events_that_a_lagging_apiserver_repeats_are_not_applied_again(case, last_event):
    watch = case.start().watch()
    case.churn("a")
    case.create("a-gone")
    {"ADDED": case.create, "MODIFIED": case.modify, "DELETED": case.delete}[last_event](
        "b" if last_event == "ADDED" else "a"
    )
    watch.wait_for(6)
    start = {"resourceVersion": watch.listed["metadata"]["resourceVersion"]}
    lagging = case.on(resumed_watch, times=1, rewrite_query=lambda query: query | start)
    case.cut()
    wait_until(lambda: lagging.times == 0)
    case.assert_missed_nothing(watch)


def test_an_apiserver_that_has_not_reached_the_version_is_asked_again(case):
    watch = case.start().watch()
    too_large = {"reason": "Timeout", "details": {"causes": [{"reason": "ResourceVersionTooLarge"}]}}
    lagging = case.on(resumed_watch, times=1, answer=error_in_stream(504, **too_large))
    case.cut()
    wait_until(lambda: lagging.times == 0)
    case.churn("a")
    case.assert_missed_nothing(watch)


def test_no_load_lets_a_lagging_apiserver_answer_from_its_own_cache(each_load):
    case = each_load
    watch = case.start().watch()
    with case.gap():
        case.churn("a")
    case.assert_converges(watch)
    loads = case.seen(lambda seen: seen.from_sidecar and not resumed_watch(seen))
    assert len(loads) >= 2
    for seen in loads:
        assert "resourceVersion" not in seen.query or seen.query.get("resourceVersionMatch") == "Exact"
