from hypothesis import given
from hypothesis import strategies as st

from cachesvc.kube.scope import Selector
from cachesvc.store.snapshots import MAX_BYTES, Snapshot, Snapshots


def paged(snapshots, count=10, now=0):
    return snapshots.token_for(Snapshot(Selector(), 1, [None] * count, snapshots.retired_bytes), 3, now)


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


@given(st.integers(0, 40), st.text() | st.text("0123456789.²-"))
def test_mangled_token_never_points_outside_its_list(kept, tail):
    snapshots = Snapshots()
    page = snapshots.resume(paged(snapshots)[:kept] + tail)
    assert page is None or 0 <= page[1] < 10


def test_list_of_the_same_state_is_kept_once_and_its_time_starts_again():
    snapshots = Snapshots()
    token = paged(snapshots)
    assert snapshots.reuse(Selector("other"), 1, 200) is snapshots.reuse(Selector(), 2, 200) is None
    assert snapshots.token_for(snapshots.reuse(Selector(), 1, 200), 3, 200) == token
    snapshots.evict(499)
    assert len(snapshots) == 1
