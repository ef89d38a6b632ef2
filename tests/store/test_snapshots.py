from dataclasses import dataclass

from hypothesis import given
from hypothesis import strategies as st

from cachesvc.kube.query import parse_page_token
from cachesvc.kube.scope import Selector
from cachesvc.store.snapshots import MAX_BYTES, MOST_SEARCHED, Snapshots


@dataclass(eq=False)
class Object:
    key: str
    size: int = 1
    version: int = 1


def paged(snapshots, count=10, now=0):
    snapshot = snapshots.take(Selector(), 1, [Object("a/é")] * count)
    return parse_page_token(snapshots.token_for(snapshot, 3, now))


def paged_over(snapshots, namespace, objects):
    return parse_page_token(snapshots.token_for(snapshots.take(Selector(namespace), 1, objects), 1, 0))


def objects_in(namespace, size):
    return [Object(f"{namespace}/{name}", size) for name in "abcd"]


def test_token_lasts_five_minutes():
    snapshots = Snapshots()
    token = paged(snapshots)
    snapshots.evict(299)
    assert snapshots.resume(token)[1] == 3
    snapshots.evict(301)
    assert snapshots.resume(token) is None


def test_oldest_snapshot_goes_when_they_are_too_many():
    snapshots = Snapshots()
    tokens = [paged(snapshots, MAX_BYTES // 8 // 3) for _ in range(3)]
    assert [bool(snapshots.resume(token)) for token in tokens] == [False, True, True]


def test_list_is_not_charged_for_objects_that_it_does_not_hold():
    snapshots = Snapshots()
    token = paged_over(snapshots, "a", objects_in("a", 1))
    before = snapshots.bytes
    snapshots.note_change([*objects_in("b", MAX_BYTES), Object("a/a", MAX_BYTES, version=2)])
    assert (bool(snapshots.resume(token)), snapshots.bytes) == (True, before)


def test_only_the_lists_that_pin_too_much_go():
    snapshots, large = Snapshots(), objects_in("b", MAX_BYTES // 3)
    tokens = [
        paged_over(snapshots, *each) for each in [("a", objects_in("a", 1)), ("b", large), ("b", large)]
    ]
    snapshots.note_change(large[:3])
    assert all(map(snapshots.resume, tokens))
    snapshots.note_change(large[3:])
    assert [bool(snapshots.resume(token)) for token in tokens] == [True, False, False]


def test_object_that_several_lists_pin_counts_once_until_the_last_goes():
    snapshots, objects = Snapshots(), objects_in("a", 1 << 20)
    for namespace in ("", "a", "a"):
        paged_over(snapshots, namespace, objects)
    before = snapshots.bytes
    snapshots.note_change(objects[:1])
    assert snapshots.bytes == before + (1 << 20)
    snapshots.give_way()
    assert (len(snapshots), snapshots.bytes) == (0, 0)


def test_pinned_objects_stay_bounded_among_very_many_selectors():
    snapshots, large = Snapshots(), objects_in("a", MAX_BYTES // 3)
    token = paged_over(snapshots, "a", large)
    for number in range(MOST_SEARCHED):
        paged_over(snapshots, f"n{number}", objects_in(f"n{number}", 1))
    snapshots.note_change(large)
    assert snapshots.resume(token) is None


def test_giving_way_ends_the_older_half():
    snapshots = Snapshots()
    tokens = [paged(snapshots) for _ in range(4)]
    snapshots.give_way()
    assert [bool(snapshots.resume(token)) for token in tokens] == [False, False, True, True]


@given(st.integers(9, 45), st.text() | st.text("0123456789.²-"))
def test_mangled_token_never_points_outside_its_list(kept, tail):
    snapshots = Snapshots()
    page = snapshots.resume(parse_page_token(str(paged(snapshots))[:kept] + tail))
    assert page is None or 0 <= page[1] < 10


def test_token_with_an_offset_past_its_list_leads_nowhere():
    snapshots = Snapshots()
    token = paged(snapshots, count=10)
    assert snapshots.resume(token._replace(offset=9))[1] == 9
    assert snapshots.resume(token._replace(offset=10)) is None


def test_list_of_the_same_state_is_kept_once_and_its_time_starts_again():
    snapshots = Snapshots()
    token = paged(snapshots)
    assert snapshots.reuse(Selector("other"), 1, 200) is snapshots.reuse(Selector(), 2, 200) is None
    assert snapshots.token_for(snapshots.reuse(Selector(), 1, 200), 3, 200) == str(token)
    snapshots.evict(499)
    assert len(snapshots) == 1
