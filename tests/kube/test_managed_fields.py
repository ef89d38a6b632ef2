"""The field sets here are as kube-apiserver writes them. The integration tests compare with a real one."""

import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cachesvc.kube.managed_fields import apply_changes_nothing, changed_fields, owns_every_field

TCP, UDP = 'k:{"port":53,"protocol":"TCP"}', 'k:{"port":53,"protocol":"UDP"}'
PORTS = {"f:ports": {TCP: {".": {}, "f:port": {}}, UDP: {".": {}, "f:port": {}, "f:protocol": {}}}}
TCP_PORT, UDP_PORT = {"port": 53, "protocol": "TCP"}, {"port": 53, "protocol": "UDP"}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(0, 1) | st.just("a"),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["a", ".", "f:a", "k:{", 'k:{"a":1}', "v:1"]), inner, max_size=3)
    ),
)


def entry(spec, manager="me", operation="Apply", **more):
    fields = {"f:spec": spec}
    return {"manager": manager, "operation": operation, "apiVersion": "v1", "fieldsV1": fields, **more}


def body(spec, **metadata):
    return {"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "a", **metadata}, "spec": spec}


def live(spec, *entries):
    return body(spec, uid="u", resourceVersion="7", managedFields=list(entries))


@pytest.mark.parametrize(
    ("applied", "stored", "owned", "is_unchanged", "is_owned"),
    [
        ({"a": 1}, {"a": 1, "default": 2}, {"f:a": {}}, True, True),
        ({"a": 0.5}, {"a": "500m"}, {"f:a": {}}, False, True),
        ({"a": True}, {"a": 1}, {"f:a": {}}, False, True),
        ({"a": False}, {}, {"f:a": {}}, False, True),
        ({"a": None}, {}, {"f:a": {}}, True, True),
        ({"a": 1}, {"a": 1, "b": 2}, {"f:a": {}, "f:b": {}}, False, True),
        ({"a": 1, "b": 2}, {"a": 1, "b": 2}, {"f:a": {}}, False, False),
        ({"strategy": {}}, {"strategy": {"type": "x"}}, {"f:strategy": {}}, True, True),
        ({"strategy": {"type": "x"}}, {"strategy": {"type": "x"}}, {"f:strategy": {}}, False, True),
        ({"selector": {"a": "b"}}, {"selector": {"a": "b"}}, {"f:selector": {}}, True, True),
        ({"selector": {}}, {"selector": {"a": "b"}}, {"f:selector": {}}, False, True),
        ({"emptyDir": {}}, {}, {"f:emptyDir": {}}, False, True),
        ({"map": {"removed": 1}}, {"map": {}}, {"f:map": {}}, False, False),
        ({"a": 1, "volumes": []}, {"a": 1}, {"f:a": {}}, False, True),
        ({"a": 1, "args": []}, {"a": 1, "args": ["theirs"]}, {"f:a": {}}, False, False),
        (
            {"ports": [{"port": 53}, UDP_PORT]},
            {"ports": [TCP_PORT, {"port": 1}, UDP_PORT]},
            PORTS,
            True,
            True,
        ),
        ({"ports": [{"port": 53}, UDP_PORT]}, {"ports": [UDP_PORT, TCP_PORT]}, PORTS, False, False),
        ({"ports": [{"port": 53}, UDP_PORT]}, {"ports": [TCP_PORT, TCP_PORT, UDP_PORT]}, PORTS, False, False),
        ({"ports": [UDP_PORT, UDP_PORT]}, {"ports": [TCP_PORT, UDP_PORT]}, PORTS, False, False),
        ({"set": ["a"]}, {"set": ["b", "a"]}, {"f:set": {'v:"a"': {}}}, True, True),
    ],
)
def test_a_body_is_compared_with_its_managers_entry(applied, stored, owned, is_unchanged, is_owned):
    current = live(stored, entry(owned))
    assert apply_changes_nothing(current, body(applied), "me") == is_unchanged
    assert owns_every_field(current, body(applied), "me") == is_owned


def test_a_map_whose_fields_another_manager_took_is_not_atomic():
    spec = {"selector": {"a": "b"}}
    current = live(spec, entry({"f:selector": {}}), entry({"f:selector": {"f:a": {}}}, "other", "Update"))
    assert not apply_changes_nothing(current, body(spec), "me")
    assert not owns_every_field(current, body(spec), "me")


def test_an_apply_takes_a_value_that_is_not_stored_from_its_other_owners():
    current = live({}, entry({"f:a": {}}), entry({"f:a": {}}, "other"))
    assert not apply_changes_nothing(current, body({"a": None}), "me")


@pytest.mark.parametrize(
    "other", [{"manager": "you"}, {"operation": "Update"}, {"subresource": "status"}, {"apiVersion": "v2"}]
)
def test_only_the_managers_own_apply_entry_counts(other):
    current = live({"a": 1}, entry({"f:a": {}}) | other)
    assert not apply_changes_nothing(current, body({"a": 1}), "me")
    assert not owns_every_field(current, body({"a": 1}), "me")


@pytest.mark.parametrize(
    ("metadata", "holds"),
    [
        ({"uid": "u", "resourceVersion": "7", "creationTimestamp": None}, True),
        ({"uid": "other"}, False),
        ({"resourceVersion": "6"}, False),
        ({"name": "b"}, False),
        ({"name": None}, False),
        ({"namespace": "elsewhere"}, False),
        ({"managedFields": []}, False),
    ],
)
def test_preconditions_must_match(metadata, holds):
    current = live({"a": 1}, entry({"f:a": {}}))
    assert apply_changes_nothing(current, body({"a": 1}, **metadata), "me") == holds


def test_an_object_and_its_status_ignore_each_other():
    of_status = entry({}, subresource="status") | {"fieldsV1": {"f:status": {"f:ready": {}}}}
    current = live({"a": 1}, entry({"f:a": {}}), of_status) | {"status": {"ready": 1}}
    assert apply_changes_nothing(current, body({"a": 1}) | {"status": {"ready": 2}}, "me")
    assert apply_changes_nothing(current, body({"a": 2}) | {"status": {"ready": 1}}, "me", "status")
    assert not apply_changes_nothing(current, body({"a": 1}) | {"status": {"ready": 2}}, "me", "status")
    for refused in ({"unknown": 1}, {"ready": "one"}):
        assert not apply_changes_nothing(current, body({"a": 1}) | {"status": refused}, "me")
    assert not apply_changes_nothing(current, body({"b": 1}) | {"status": {"ready": 1}}, "me", "status")


def test_changed_fields_are_named_with_their_managers_and_without_values():
    old = live(
        {"ports": [TCP_PORT | {"name": "x"}], "args": ["x"], "gone": 1},
        entry({"f:ports": {TCP: {"f:name": {}}}, "f:args": {}, "f:gone": {}}, time="1"),
    )
    new = live(
        {"ports": [TCP_PORT | {"name": "y"}], "args": ["y"]},
        entry({"f:args": {}}, time="2"),
        entry({"f:ports": {TCP: {"f:name": {}}}}, "other", "Update", time="2"),
    )
    new["metadata"]["resourceVersion"] = "9"
    expected = [("spec.ports[0].name", "other"), ("spec.args[0]", "me"), ("spec.gone", "")]
    assert changed_fields(old, new) == expected
    assert changed_fields(old, new, most=1) == expected[:1]


@given(JSON, JSON, JSON)
def test_anything_can_be_compared_and_nothing_is_modified(applied, stored, owned):
    current, wanted = live(stored, entry(owned)), body(applied)
    before = copy.deepcopy((current, wanted))
    assert not apply_changes_nothing(current, wanted, "me") or owns_every_field(current, wanted, "me")
    assert changed_fields(current, current) == []
    assert changed_fields(current, live(applied)) or applied == stored
    assert (current, wanted) == before
