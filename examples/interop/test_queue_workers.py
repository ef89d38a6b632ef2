"""Every example greeter that takes its work from a queue, against the sidecar and a real apiserver."""

import os
import signal

import pytest

from examples.interop import controllers
from tests.support.waiting import wait_until


@pytest.fixture(scope="session", params=controllers.ON_A_QUEUE, ids=lambda example: example.name)
def example(request):
    request.param.build()
    return request.param


@pytest.fixture
def config(example):
    return example.config


@pytest.fixture(autouse=True)
def running_controller(example, pod, greetings):
    greetings.create("first", 'a "quoted" $(héllo)\n')
    pod.start_controller(example)
    greetings.wait_reconciled("first")
    pod.wait_idle()


def test_reconciles_with_no_read_and_no_needless_write(pod, greetings, audit):
    greetings.edit("first", "hello again")
    greetings.wait_reconciled("first")
    pod.wait_idle()
    # The edit, the ConfigMap and the status. The claim that the ConfigMap's change caused wrote nothing.
    assert len([request for request in audit.requests("/first") if request["verb"] == "patch"]) == 3

    greetings.delete_configmap("first")
    greetings.wait_reconciled("first")
    greetings.edit_configmap("first", {"data": {"message": "tampered with"}})
    greetings.wait_reconciled("first")

    assert pod.reads() == 0


def test_reports_a_failure_and_is_retried(pod, greetings):
    greetings.edit_configmap("first", {"immutable": True})
    greetings.edit("first", "refused")

    wait_until(lambda: any(key["attempts"] > 1 for key in pod.queue()["failing"]))
    assert "field is immutable" in pod.queue()["failing"][0]["error"]

    greetings.delete_configmap("first")
    greetings.wait_reconciled("first")
    wait_until(lambda: not pod.queue()["failing"])


def test_destroys_nothing_for_a_greeting_that_is_gone(pod, greetings):
    before = greetings.configmap("first").ok().version
    successes = pod.sidecar.metric("cachesvc_queue_claims_total", outcome="success")
    greetings.delete("first")
    wait_until(lambda: pod.sidecar.metric("cachesvc_queue_claims_total", outcome="success") > successes)
    # This cluster has no garbage collector.
    assert greetings.configmap("first").ok().version == before


def test_carries_on_after_the_sidecar_is_killed_or_stopped(pod, greetings):
    for number in (signal.SIGKILL, signal.SIGTERM):
        os.kill(pod.sidecar.process.pid, number)
        pod.sidecar.stop()
        greetings.edit("first", f"changed after {number.name}")
        greetings.create(number.name.lower(), "created during the outage")
        pod.start_sidecar()
        greetings.wait_reconciled("first")
        greetings.wait_reconciled(number.name.lower())
    assert pod.controller.running
