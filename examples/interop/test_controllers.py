"""Every example with watches of its own, on its unmodified library, against a sidecar and an apiserver."""

import pytest

from examples.interop import controllers
from examples.interop.greetings import TIMEOUT
from tests.support.waiting import wait_until

RESOURCES = ("greetings", "configmaps")


@pytest.fixture(scope="session", params=controllers.WITH_WATCHES, ids=lambda example: example.name)
def example(request):
    request.param.build()
    return request.param


@pytest.fixture(autouse=True)
def running_controller(example, pod, greetings):
    greetings.create("first", "hello")
    pod.start_controller(example)
    greetings.wait_reconciled("first")
    wait_for_watches(pod)


def wait_for_watches(pod):
    wait_until(lambda: all(pod.reads(resource=r, verb="watch") for r in RESOURCES), TIMEOUT, 0.2)


def test_reconciles_from_the_cache(example, pod, greetings, audit):
    hits = {resource: pod.reads(resource=resource, verb="get", result="hit") for resource in RESOURCES}
    greetings.edit("first", "hello again")
    greetings.wait_reconciled("first")
    for resource in RESOURCES:
        assert pod.reads(resource=resource, verb="get", result="hit") > hits[resource]

    greetings.delete_configmap("first")
    greetings.wait_reconciled("first")
    greetings.create("second", "good day")
    greetings.wait_reconciled("second")

    for resource in RESOURCES:
        assert pod.reads(resource=resource, verb="watch", result="hit")
        # An absent object is confirmed upstream, and a busy machine can outlast a fence's wait.
        assert pod.miss_reasons(resource) <= {"not-found", "fence"}
        assert not [request for request in audit.requests(f"/{resource}") if request["verb"] == "watch"]


def test_reads_that_must_be_live_bypass_the_cache(example, pod):
    assert pod.reads(resource="greetings", verb="get", reason="live")
    if example.elects_leader:
        # A Lease that nothing caches would be forwarded anyway, but as a miss.
        assert not pod.miss_reasons("leases")
        assert pod.reads(result="bypass", reason="live") > pod.reads(resource="greetings", reason="live")


def test_carries_on_after_the_sidecar_is_killed(example, pod, greetings):
    pod.kill_sidecar()
    greetings.edit("first", "changed during the outage")
    greetings.create("second", "created during the outage")
    pod.start_sidecar()
    greetings.wait_reconciled("first")
    greetings.wait_reconciled("second")

    wait_for_watches(pod)
    greetings.delete_configmap("first")
    greetings.wait_reconciled("first")
    greetings.edit("second", "changed afterwards")
    greetings.wait_reconciled("second")

    assert pod.controller.running
    for resource in RESOURCES:
        assert pod.reads(resource=resource, verb="get", result="hit")
