import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cachesvc.kube.pruning import owned_but_absent, would_erase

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
