"""Which writes are refused after a join or a leave, and for how long."""

import pytest

from cachesvc.informers.merged.pauses import Pauses
from cachesvc.kube.paths import parse_path

SHOP = "/api/v1/namespaces/shop"
APPLY = b"application/apply-patch+yaml"


def write(method, path, content_type=b"application/json"):
    return method, parse_path(path), content_type


CREATES_AND_DELETES = [
    write("POST", f"{SHOP}/pods"),
    write("PATCH", f"{SHOP}/pods/absent", APPLY),
    write("DELETE", f"{SHOP}/pods/present"),
    write("DELETE", f"{SHOP}/pods"),
    write("POST", f"{SHOP}/pods/present/eviction"),
]
UPDATES = [
    write("PUT", f"{SHOP}/pods/present"),
    write("PUT", f"{SHOP}/pods/present/status"),
    write("PATCH", f"{SHOP}/pods/absent", b"application/merge-patch+json"),
    write("PATCH", f"{SHOP}/pods/present", APPLY),
    write("POST", f"{SHOP}/pods/present/binding"),
    write("POST", f"{SHOP}/bindings"),
    write("POST", f"{SHOP}/serviceaccounts/default/token"),
]
NEVER_REFUSED = [
    write("POST", "/apis/coordination.k8s.io/v1/namespaces/shop/leases"),
    write("PUT", "/apis/coordination.k8s.io/v1/namespaces/shop/leases/operator"),
    write("POST", f"{SHOP}/events"),
    write("POST", "/apis/events.k8s.io/v1/namespaces/shop/events"),
    write("POST", "/apis/authorization.k8s.io/v1/namespaces/shop/localsubjectaccessreviews"),
    write("POST", "/api/v1/namespaces/other/pods"),
    write("PATCH", SHOP),
]


@pytest.fixture
def pauses():
    return Pauses(lambda _, key: key == "shop/absent")


def refused_at(pauses, now):
    pauses.sweep(now)
    return [each for each in CREATES_AND_DELETES + UPDATES + NEVER_REFUSED if pauses.refusal_of(*each, now)]


def test_a_join_refuses_creates_and_deletes_for_a_second(pauses):
    pauses.note_join("shop", "pods", True, 100)
    assert refused_at(pauses, 100.99) == CREATES_AND_DELETES
    assert refused_at(pauses, 101) == []


def test_a_namespace_that_brings_no_objects_needs_no_pause(pauses):
    pauses.note_join("shop", "pods", False, 100)
    assert refused_at(pauses, 100) == []


def test_a_leave_refuses_all_writes_for_30_s(pauses):
    pauses.note_leave("shop", "pods", 100)
    assert refused_at(pauses, 129.99) == CREATES_AND_DELETES + UPDATES
    assert refused_at(pauses, 130) == []


def test_a_leave_is_over_when_the_namespace_is_back_in_every_view(pauses):
    for view in ("pods", "services"):
        pauses.note_leave("shop", view, 100)
    pauses.note_join("shop", "pods", True, 101)
    assert refused_at(pauses, 103) == CREATES_AND_DELETES + UPDATES
    pauses.note_join("shop", "services", False, 104)
    assert refused_at(pauses, 104) == CREATES_AND_DELETES
    assert refused_at(pauses, 105) == []


def test_a_refusal_is_one_that_no_library_repeats(pauses):
    pauses.note_leave("shop", "pods", 100)
    refusal = pauses.refusal_of(*UPDATES[0], 110)
    assert (refusal.code, refusal.retry_after) == (403, None)
    assert "shop has just left" in refusal.message and "resume in 20.0 s" in refusal.message
