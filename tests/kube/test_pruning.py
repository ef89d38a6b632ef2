import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cachesvc.kube.pruning import overwritten, owned_but_absent, replaces_items, would_erase

PORT = 'k:{"port":80,"protocol":"TCP"}'
OWNED = {
    "f:metadata": {"f:labels": {"f:gone": {}}},
    "f:spec": {".": {}, "f:a": {}, "f:ports": {PORT: {".": {}, "f:port": {}, "f:name": {}}}},
}
JSON = st.recursive(
    st.none() | st.integers(-9, 9) | st.sampled_from(["f:a", "a"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["a", "f:a", "k:{", 'k:{"a":1}', "fieldsV1"]), inner, max_size=3)
    ),
)


def widget(spec, owned=OWNED):
    return json.dumps({"metadata": {"managedFields": [{"fieldsV1": owned}]}, "spec": spec}).encode()


@pytest.mark.parametrize(
    ("spec", "absent"),
    [
        ({"a": None, "ports": [{"port": 1}, {"protocol": "TCP", "port": 80, "name": "web"}]}, set()),
        ({"ports": [{"protocol": "TCP", "port": 80, "name": "web"}]}, {("spec", "a")}),
        ({"a": 1}, {("spec", "ports")}),
        (
            {"a": 1, "ports": [{"port": 1, "name": "other"}, {"port": 80, "protocol": "TCP"}]},
            {("spec", "ports", "name")},
        ),
    ],
)
def test_fields_that_a_manager_owns_and_the_body_lacks_are_named(spec, absent):
    assert owned_but_absent(widget(spec)) == absent


@given(JSON, JSON)
def test_any_managed_fields_are_read_and_no_body_erases_its_own_fields(spec, owned):
    body = widget(spec, {"f:spec": owned})
    assert all(path[0] == "spec" for path in owned_but_absent(body))
    assert not would_erase(body, widget({}), body)


@pytest.mark.parametrize(
    ("update", "erases"),
    [
        ({"a": 2, "items": [{"x": 1}]}, True),
        ({"a": 2, "items": [{"x": 1, "new": "mine"}]}, False),
        ({"items": []}, False),
    ],
)
def test_update_erases_only_what_its_writer_never_saw(update, erases):
    shown, stored = {"a": 1, "items": [{"x": 1}]}, {"a": 1, "items": [{"x": 1, "new": 2}]}
    assert would_erase(*map(widget, (update, shown, stored))) == erases


A, B, WHOLE_B = {"x": 1}, {"x": 2}, {"x": 2, "new": 2}
SHOWN, STORED = widget({"items": [A, B]}), widget({"items": [A, WHOLE_B], "hidden": 1})


@pytest.mark.parametrize(
    ("items", "erases"),
    [
        ([B], True),
        ([{"x": 3}], True),
        ([B, {"x": 4, "new": 4}], True),
        ([A], False),
        ([WHOLE_B, A], False),
        ([{"x": 4}, WHOLE_B | {"x": 3}], False),
    ],
)
def test_hidden_field_is_followed_to_wherever_its_item_moves(items, erases):
    assert would_erase(widget({"items": items, "hidden": 1}), SHOWN, STORED) == erases


@pytest.mark.parametrize(
    ("patch", "is_checked", "erases"),
    [
        ({"spec": {"items": [A, B, {"x": 3}]}}, True, True),
        ({"spec": {"items": [WHOLE_B]}}, True, False),
        ({"spec": {"a": 1, "other": [A]}, "metadata": {"managedFields": [{}]}}, False, False),
        ([{"op": "replace", "path": "/spec/items", "value": [B]}], True, True),
        ([{"op": "replace", "path": "/spec/items/1", "value": {"x": 3}}], True, True),
        ([{"op": "add", "path": "/spec/items/1", "value": {"x": 3}}], False, False),
        ([{"op": "add", "path": "/spec/items/-", "value": {"x": 3}}], False, False),
        ([7], False, False),
    ],
)
def test_patch_erases_only_within_what_it_replaces_whole(patch, is_checked, erases):
    patch = json.dumps(patch).encode()
    assert replaces_items(patch, SHOWN) == is_checked
    assert would_erase(overwritten(patch, STORED), SHOWN, STORED) == erases
