from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from cachesvc.kube.paging import parse_page_token
from cachesvc.kube.scope import Selector
from cachesvc.store.snapshots import MAX_BYTES, Snapshot, Snapshots


def paged(snapshots, count=10, now=0):
    snapshot = Snapshot(Selector(), 1, [SimpleNamespace(key="a/é")] * count, snapshots.retired_bytes)
    return parse_page_token(snapshots.token_for(snapshot, 3, now))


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


def test_snapshot_goes_when_it_may_pin_too_many_replaced_objects():
    snapshots = Snapshots()
    old = paged(snapshots)
    snapshots.retired_bytes += MAX_BYTES + 1
    new = paged(snapshots)
    assert (snapshots.resume(old), bool(snapshots.resume(new))) == (None, True)


@given(st.integers(9, 45), st.text() | st.text("0123456789.²-"))
def test_mangled_token_never_points_outside_its_list(kept, tail):
    snapshots = Snapshots()
    page = snapshots.resume(parse_page_token(str(paged(snapshots))[:kept] + tail))
    assert page is None or 0 <= page[1] < 10


def test_list_of_the_same_state_is_kept_once_and_its_time_starts_again():
    snapshots = Snapshots()
    token = paged(snapshots)
    assert snapshots.reuse(Selector("other"), 1, 200) is snapshots.reuse(Selector(), 2, 200) is None
    assert snapshots.token_for(snapshots.reuse(Selector(), 1, 200), 3, 200) == str(token)
    snapshots.evict(499)
    assert len(snapshots) == 1
