"""A CRD changes under its informers."""

import socket

import pytest

from tests.integration.faults.cases import Case
from tests.support.hop import informer_watch
from tests.support.objects import CRDS, crd, install_crd
from tests.support.waiting import wait_until


@pytest.fixture
def versions(rig, api, group, namespace):
    """The stored version and another, each with a synced informer."""
    install_crd(api, crd(group, versions=("v1", "v2")))
    with (
        Case(*rig, api, namespace, f"{group}/v1/widgets") as stored,
        Case(*rig, api, namespace, f"{group}/v2/widgets") as other,
    ):
        stored.create("a")
        yield stored.start(), other.start()
    api.delete(f"{CRDS}/widgets.{group}").ok()


def edit_crd(api, group, path, value):
    patch = [{"op": "add", "path": path, "value": value}]
    api.patch(f"{CRDS}/widgets.{group}", patch, "application/json-patch+json").ok()


def test_a_version_that_is_no_longer_served_says_so_while_the_other_lives_through_the_edit(
    versions, api, group
):
    stored, other = versions
    living, orphaned = stored.watch(), other.watch()
    upstream = stored.seen(informer_watch)[-1]
    edit_crd(api, group, "/spec/versions/1/served", False)

    other.wait_for_state("missing", f"{group}/v2")
    read = other.sidecar.get(f"{other.path}/a")
    assert (read.outcome, read.status) == ("missing", 404)
    edit_crd(api, group, "/spec/versions/1/served", True)

    # Any edit of a CRD closes all its watches.
    wait_until(lambda: not upstream.open)
    stored.create("b")
    stored.assert_converges(living)
    assert living.summary == [("ADDED", "b")]
    other.wait_for_state("synced")
    other.assert_converges()
    assert "DELETED" not in dict(orphaned.summary)


def test_a_dead_conversion_webhook_is_named_and_deletes_nothing(versions, api, group):
    stored, other = versions
    living, stranded = stored.watch(), other.watch()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        webhook = {
            "conversionReviewVersions": ["v1"],
            "clientConfig": {"url": f"https://127.0.0.1:{deaf.getsockname()[1]}/convert"},
        }
        edit_crd(api, group, "/spec/conversion", {"strategy": "Webhook", "webhook": webhook})
        other.wait_for_state("disconnected", "conversion webhook")
        cached = other.cached()
        assert cached.names == ["a"]
        assert cached.headers["Warning"].startswith("299 ")
        edit_crd(api, group, "/spec/conversion", {"strategy": "None"})

    wait_until(lambda: stored.create("b"))
    for case, watch in ((stored, living), (other, stranded)):
        case.assert_converges(watch)
        assert watch.summary == [("ADDED", "b")]
