import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cachesvc.kube import MalformedError, wire
from cachesvc.kube.wire import PageSplitter

TEXT = st.text('{}[],:"\\ é\n', max_size=6) | st.sampled_from(
    ["items", '"items":[', "\ud800", "a\udc00", "\U0001f600"]
)
VALUES = st.recursive(
    TEXT | st.none() | st.booleans() | st.floats(-1e30, 1e30),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)
ITEMS = st.lists(st.dictionaries(TEXT, VALUES, max_size=3), max_size=5)
MEMBERS = st.permutations(["kind", "metadata", "items", "other"])


def split(body, step):
    """The items that came before the end, and the page with the rest."""
    splitter = PageSplitter()
    early = [item for at in range(0, len(body), step) for item in splitter.feed(body[at : at + step])]
    return early, splitter.finish()


def list_of(items):
    return b'{"kind":"L","metadata":{"resourceVersion":"7"},"items":[%s]}\n' % b",".join(items)


@given(ITEMS, MEMBERS, st.sampled_from([None, 2]), st.integers(1, 200))
def test_items_are_the_same_wherever_chunks_end_and_however_members_are_ordered(items, order, indent, step):
    metadata = {"resourceVersion": "7", "continue": "next"}
    members = {"kind": "L", "metadata": metadata, "items": items, "other": {"items": [{"not": "these"}]}}
    early, page = split(json.dumps({name: members[name] for name in order}, indent=indent).encode(), step)
    assert [json.loads(bytes(item)) for item in [*early, *page.items]] == items
    assert (page.kind, page.version, page.metadata.token) == ("L", 7, "next")


def test_items_come_out_while_the_page_is_arriving_with_no_slow_scan(monkeypatch):
    monkeypatch.delattr(wire, "end_of_value")
    items = [b'{"n":%d,"data":"%s"}' % (number, b"x" * 5000) for number in range(100)]
    early, page = split(list_of(items), 1000)
    assert [bytes(item) for item in [*early, *page.items]] == items
    assert len(page.items) <= 2


def test_item_deeper_than_python_can_recurse_is_kept_whole():
    items = [b"{}", b'{"a":' * 9000 + b'"}"' + b"}" * 9000, b"{}"]
    early, page = split(list_of(items), 4096)
    assert [bytes(item) for item in [*early, *page.items]] == items


def test_null_items_are_no_items():
    assert split(b'{"kind":"L","metadata":{},"items":null}', 5)[1].items is None


@given(st.data())
def test_list_that_is_cut_anywhere_is_refused(data):
    body = list_of([b'{"a":[1]}', b'{"b":"]}"}']).rstrip()
    with pytest.raises(MalformedError):
        split(body[: data.draw(st.integers(0, len(body) - 1))], 7)


@pytest.mark.parametrize("items", [b"{} {}", b"{},", b",{}", b"{},1", b"null", b'{"a":tru}', b'{"a":[}]'])
def test_damaged_items_are_refused(items):
    with pytest.raises(MalformedError):
        split(list_of([items]), 3)
