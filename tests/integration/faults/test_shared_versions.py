"""Several deletions have one version, as when Events expire together. Here etcd is told to delete them so."""

import subprocess

import pytest

from tests.integration.faults.cases import replay
from tests.support.hop import informer_watch
from tests.support.managed import CACHED_ONLY
from tests.support.versions import version_of
from tests.support.waiting import wait_until

NAMES = [f"n{number:02}" for number in range(20)]


@pytest.fixture
def midway(case, cluster):
    """The informer has heard four of twenty deletions, and its watch has stalled."""
    case.create(*NAMES)
    stream, deletions = case.on(informer_watch, times=1), []

    def first_four(line):
        deletions.append(line)
        return line if len(deletions) <= 4 else b""

    case.early = case.start().watch()
    stream.edit = first_four
    etcdctl = [cluster.binaries / "etcdctl", f"--endpoints=127.0.0.1:{cluster.etcd_port}"]
    subprocess.run([*etcdctl, "del", "--prefix", f"/registry/configmaps/{case.namespace}/"], check=True)
    wait_until(lambda: len(deletions) == len(NAMES))
    (case.shared,) = {version_of(event["object"]) for event in case.early.wait_for(4)}
    return case


def test_watch_that_is_cut_among_them_brings_the_rest_to_every_client(midway):
    listed_midway = midway.watch()
    state_midway = midway.enter_context(midway.sidecar.watch(f"{midway.path}?watch=1"))
    state_midway.wait_for(16)
    midway.cut()
    midway.assert_converges(midway.early)
    assert midway.early.summary == [("DELETED", name) for name in NAMES]
    assert state_midway.wait_for(32)[16:] == midway.early.events[4:]
    wait_until(lambda: not replay(listed_midway.listed, listed_midway.events, strict=False).objects)
    assert midway.metric("relists_total") == 0


def test_client_that_resumes_from_their_version_misses_none(midway):
    first_page = midway.sidecar.get(f"{midway.path}?limit=1", CACHED_ONLY).ok()
    listed = midway.cached().json
    assert (first_page.version, len(listed["items"])) == (midway.shared, 16)
    midway.cut()
    midway.assert_converges()
    assert midway.sidecar.get(f"{midway.path}?limit=1", CACHED_ONLY).names == []
    resumed = midway.watch_from(midway.shared)
    wait_until(lambda: not replay(listed, resumed.events, strict=False).objects)


def test_no_read_takes_back_a_deletion_that_is_still_to_come(midway):
    at_least = f"{midway.path}?resourceVersion={midway.shared}&resourceVersionMatch=NotOlderThan"
    assert midway.sidecar.get(at_least).ok().names == []
    assert midway.sidecar.get(f"{midway.path}/n19", {"Cache-Control": "no-cache"}).status == 404
    assert midway.sidecar.get(f"{midway.path}/n19").status == 404
