import json

import pytest

from cachesvc.informers.answers import ObjectHit, Origin
from cachesvc.informers.informer import Health, State
from cachesvc.informers.reads.current import current_of
from cachesvc.informers.registry.routing import Routes
from cachesvc.kube.paths import parse_path
from cachesvc.kube.updates import Update
from cachesvc.server.proxy import unchanged
from cachesvc.server.proxy.unchanged import REMEMBERED_SECONDS, HarmlessUpdates
from tests.support.parts import POD_FORMAT, synced_informer
from tests.support.strategies import pod_at

APPLY, MERGE = b"application/apply-patch+yaml", b"application/merge-patch+json"
TARGET = parse_path("/api/v1/namespaces/a/pods/p")


def patch(body=b"{}", content_type=APPLY, query=b"fieldManager=m", target=TARGET):
    return Update("PATCH", target, query, content_type, body)


def test_a_request_is_remembered_for_one_version_and_half_an_hour():
    harmless, update = HarmlessUpdates(), patch()
    harmless.add("u", 5, update, now=0)
    assert harmless.has("u", 5, patch(), REMEMBERED_SECONDS)
    assert not harmless.has("u", 5, update, REMEMBERED_SECONDS + 1)
    assert not harmless.has("u", 6, update, 0)
    assert not harmless.has("another", 5, update, 0)
    of_status = parse_path("/api/v1/namespaces/a/pods/p/status")
    for other in (patch(b"{ }"), patch(content_type=MERGE), patch(query=b""), patch(target=of_status)):
        assert not harmless.has("u", 5, other, 0)


def test_its_memory_is_bounded_and_gives_way(monkeypatch):
    monkeypatch.setattr(unchanged, "MOST_OBJECTS", 8)
    harmless, update = HarmlessUpdates(), patch()
    for number in range(20):
        harmless.add(str(number), 1, update, now=0)
    assert [each for each in range(20) if harmless.has(str(each), 1, update, 0)] == list(range(12, 20))
    full = harmless.bytes
    harmless.give_way()
    assert 0 < harmless.bytes <= full / 2
    assert harmless.has("19", 1, update, 0)
    harmless.add("late", 1, update, now=REMEMBERED_SECONDS + 1)
    assert harmless.bytes == full / 8


@pytest.mark.parametrize(
    ("content_type", "body", "is_idempotent"),
    [
        (APPLY, {"spec": {"a": 0.5}}, True),
        (APPLY, {"spec": {"a": 2, "dropped": False}}, False),
        (MERGE, {"spec": {"a": 2, "ports": [{"nodePort": 30000}]}}, False),
        (MERGE, {"spec": {"a": None, "b": {}}}, True),
        (APPLY, {"spec": {"b": {}}}, False),
        (MERGE, {"spec": {"size": 1.0}}, False),
        (APPLY, {"metadata": {"resourceVersion": "1"}}, False),
        (MERGE, {"metadata": {"managedFields": [{"manager": "m"}]}}, False),
        (b"application/strategic-merge-patch+json", {"spec": {"a": 1}}, False),
    ],
)
def test_only_some_writes_that_changed_an_object_are_safe_to_repeat(content_type, body, is_idempotent):
    before, after = (json.dumps({"metadata": {}, "spec": {"a": each}}).encode() for each in (1, 2))
    assert patch(json.dumps(body).encode(), content_type).is_idempotent(before, after) == is_idempotent


@pytest.mark.parametrize(("theirs", "is_idempotent"), [("f:a", False), ("f:b", True)])
def test_an_apply_that_changed_a_shared_field_is_not_safe_to_repeat(theirs, is_idempotent):
    entries = [
        {"manager": manager, "operation": "Apply", "fieldsV1": {"f:data": {step: {}}}}
        for manager, step in (("m", "f:a"), ("other", theirs))
    ]
    before, after = (
        json.dumps({"metadata": {"managedFields": entries}, "data": {"a": each}}).encode() for each in "12"
    )
    update = patch(b'{"data": {"a": "1"}}')
    assert update.is_idempotent(before, after) == is_idempotent


@pytest.mark.parametrize(
    ("data", "options", "is_applied"),
    [
        ('"a": "😀\\u0085"', b"&fieldValidation=Strict", True),
        ('"a": "😀\x85"', b"", False),
        ('"a": "\\ud83d\\ude00\\u0085"', b"", False),
        ('"a": "", "a": "😀\\u0085"', b"", True),
        ('"a": "", "a": "😀\\u0085"', b"&fieldValidation=Strict", False),
    ],
)
def test_json_that_the_apiserver_reads_otherwise_as_yaml_is_not_taken_for_applied(data, options, is_applied):
    entry = {"manager": "m", "operation": "Apply", "apiVersion": "v1", "fieldsV1": {"f:data": {"f:a": {}}}}
    metadata = {"name": "p", "managedFields": [entry]}
    live = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "data": {"a": "😀\x85"}}
    body = '{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "data": {' + data + "}}"
    update = patch(body.encode(), query=b"fieldManager=m" + options)
    assert update.is_applied_in(json.dumps(live).encode()) == is_applied


def test_an_apply_that_only_raised_the_version_is_safe_to_repeat():
    before, after = (json.dumps({"metadata": {"resourceVersion": each}}).encode() for each in "12")
    assert patch(b'{"status": {}}').is_idempotent(before, after)


@pytest.mark.parametrize(
    "trouble",
    [
        lambda informer: informer.mark(Health(State.DISCONNECTED)),
        lambda informer: setattr(informer.lag, "seconds", 2.0),
        lambda informer: informer.lag.note_resumed(version=9, current_at=0, now=1),
    ],
    ids=["disconnected", "lagging", "replaying"],
)
def test_an_informer_that_may_be_behind_holds_nothing_current(trouble):
    informer, routes = synced_informer(pods=[pod_at("a", "p", 1)]), Routes()
    routes.add(informer)
    hit = ObjectHit(Origin("", 1, 0, False), POD_FORMAT, informer.contents.store.objects["a/p"])
    assert current_of(hit, TARGET, routes).stored is hit.found
    trouble(informer)
    assert current_of(hit, TARGET, routes) is None
