"""A load breaks off: clients keep the old, whole state, and never see a part of the new one."""

import pytest

from tests.support.faults import error_in_stream, error_line, list_page, refusal, streaming_list
from tests.support.managed import CACHED_ONLY
from tests.support.waiting import wait_until

END_BOOKMARK = b"k8s.io/initial-events-end"


def later_page(seen):
    return list_page(seen) and "continue" in seen.query


def in_pages_of_two(query):
    return query | {"limit": "2"}


BREAKS = {
    "cut": {"cut_after": 300},
    "truncated": {"edit": lambda body: body[: len(body) // 2]},
    "token expired": {"answer": refusal(410)},
    "not a list": {"answer": (200, {}, b'{"kind":"Status","metadata":{},"status":"Success"}')},
}


def test_a_paged_relist_that_breaks_off_leaves_the_old_state(new_case, subtests):
    broken = []
    for name, behaviour in BREAKS.items():
        case = new_case("v1/secrets")
        case.create("a", "b", "c", "d")
        watch = case.start().watch()
        case.on(later_page, times=1, **behaviour)
        retry = case.on(later_page, held=True)
        case.on(list_page, rewrite_query=in_pages_of_two)
        with case.gap():
            case.modify("a")
            case.delete("b")
        broken.append((name, case, watch, retry))
    for name, case, watch, retry in broken:
        with subtests.test(name):
            wait_until(lambda case=case: len(case.seen(later_page)) == 2)
            cached = case.cached()
            assert cached.json["items"] == watch.listed["items"]
            assert cached.headers["Warning"].startswith("299 ")
            assert watch.events == []
            retry.held = False
            case.assert_converges(watch)
            assert watch.summary == [("DELETED", "b"), ("MODIFIED", "a")]


@pytest.mark.parametrize(
    "behaviour",
    [
        pytest.param({"cut_after": 600}, id="cut"),
        pytest.param({"edit": lambda line: error_line(500) if END_BOOKMARK in line else line}, id="error"),
    ],
)
def test_a_streaming_relist_that_breaks_off_leaves_the_old_state(case, behaviour):
    case.create("a", "b", "c", "d")
    watch = case.start().watch()
    case.on(streaming_list, **behaviour)
    fallback = case.on(list_page, held=True)
    with case.gap():
        case.modify("a")
        case.delete("b")
    wait_until(lambda: case.seen(list_page))
    assert case.cached().json["items"] == watch.listed["items"]
    assert watch.events == []
    fallback.held = False
    case.assert_converges(watch)


def test_half_of_a_first_list_is_never_served(new_case):
    case = new_case("v1/secrets")
    case.create("a", "b", "c")
    rest = case.on(later_page, held=True)
    case.on(list_page, rewrite_query=in_pages_of_two)
    case.add()
    wait_until(lambda: case.seen(later_page))
    assert case.sidecar.get(case.path, CACHED_ONLY).status == 504
    listed = case.sidecar.get(f"{case.path}?timeout=1s")
    assert (listed.outcome, listed.names) == ("not-synced", ["a", "b", "c"])
    rest.held = False
    case.assert_converges()


def test_a_streaming_list_that_never_ends_gives_way_to_a_paged_one(new_case):
    quiet, busy, unmarked = cases = new_case(), new_case(), new_case()
    for case in (quiet, busy):
        case.on(streaming_list, edit=lambda line: b"" if END_BOOKMARK in line else line)
    unmarked.on(streaming_list, edit=lambda line: line.replace(END_BOOKMARK, b"example.com/other"))
    for case in cases:
        case.create("a", "b")
        case.add()

    def synced_under_steady_writes():
        busy.modify("a")
        return all(case.informer["state"] == "synced" for case in cases)

    wait_until(synced_under_steady_writes, timeout=60, interval=0.3)
    for case in cases:
        assert case.seen(list_page)
        case.assert_converges()


@pytest.mark.parametrize(
    "answer",
    [refusal(400), refusal(422), error_in_stream(500), (200, {}, b"")],
    ids=["400", "422", "ERROR 500", "closed at once"],
)
def test_an_apiserver_without_streaming_lists_is_listed_in_pages(case, answer):
    case.create("a")
    case.on(streaming_list, answer=answer)
    watch = case.start().watch()
    case.churn("b")
    case.assert_converges(watch)
    assert case.seen(list_page)
