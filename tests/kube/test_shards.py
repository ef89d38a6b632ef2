import pytest
from hypothesis import given
from hypothesis import strategies as st

from cachesvc.kube.shards import Shard, parse_shard
from tests.support.shards import END, NAMESPACE, UID, shard_range


@pytest.mark.parametrize(
    ("text", "place"),  # From the test vectors of FNV.
    [("", 0xCBF29CE484222325), ("a", 0xAF63DC4C8601EC8C), ("foobar", 0x85944171F73967E8)],
)
def test_range_includes_its_start_and_not_its_end(text, place):
    assert parse_shard(shard_range(UID, place, place + 1)).holds("other", text)
    assert parse_shard(shard_range(NAMESPACE, place, place + 1)).holds(text, "other")
    around = f"{shard_range(UID, 0, place)} || {shard_range(UID, place + 1, END)}"
    assert not parse_shard(around).holds(text, text)


ranges = st.lists(st.sets(st.integers(0, 8), min_size=2, max_size=2), min_size=1, max_size=4).map(
    lambda pairs: tuple((min(pair) << 61, max(pair) << 61) for pair in pairs)
)


@given(ranges, ranges, st.sampled_from([UID, NAMESPACE]))
def test_covering_is_inclusion(wide, narrow, path):
    def eighths(ranges):
        return {each for start, end in ranges for each in range(start >> 61, end >> 61)}

    needed = eighths(narrow) if path == UID else set(range(8))
    assert Shard(UID, wide).covers(Shard(path, narrow), "") == (needed <= eighths(wide))


@given(ranges)
def test_text_round_trips(some):
    assert parse_shard(str(Shard(UID, some))) == Shard(UID, some)


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("0-50", "write shardRange"),
        (" ", "write shardRange"),
        (shard_range(UID, 0, 5) + " ||", "join several"),
        (shard_range("object.metadata.name", 0, 5), "use object.metadata.uid"),
        (shard_range(UID, 5, 5), "lower bound first"),
        (shard_range(UID, 0, END + 1), "0x10000000000000000 for the end"),
        (shard_range(UID, 0, 0xA).replace("0a", "0A"), "16 lowercase hex digits"),
        (f"shardRange({UID}, '0x0', '0x8')", "16 lowercase hex digits"),
        (f"{shard_range(UID, 0, 5)} || {shard_range(NAMESPACE, 5, 9)}", "mixes fields"),
    ],
)
def test_mistake_names_its_fix(text, fix):
    with pytest.raises(ValueError, match=fix):
        parse_shard(text)
