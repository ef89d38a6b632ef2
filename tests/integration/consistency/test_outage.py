"""With the apiserver down, the cache answers what it can vouch for, and nothing else."""

import pytest

from tests.support.managed import CACHED_ONLY, LIVE, configmaps_in, managed_sidecar
from tests.support.objects import configmap
from tests.support.versions import FUTURE_VERSION
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def outage(api, cluster, new_namespace, tmp_path_factory):
    """The apiserver went down before the events of an update to `written` and of deleting `deleted`."""
    quiet, busy = new_namespace(), new_namespace()
    for namespace, name in [(quiet, "a"), (busy, "a"), (busy, "written"), (busy, "deleted")]:
        api.post(configmaps_in(namespace), configmap(name)).ok()
    with managed_sidecar(cluster, tmp_path_factory.mktemp("outage"), allowWrites=True) as sidecar:
        stream = sidecar.tap(busy)
        sidecar.add("v1/configmaps", quiet, busy)
        stream.held = True
        sidecar.patch(f"{configmaps_in(busy)}/written", {"data": {"n": "1"}}).ok()
        sidecar.delete(f"{configmaps_in(busy)}/deleted").ok()
        sidecar.hop.go_down()
        wait_until(lambda: {informer["state"] for informer in sidecar.informers()} == {"disconnected"})
        yield sidecar, configmaps_in(quiet), configmaps_in(busy)


def assert_unavailable(response, reason):
    assert (response.status, response.json["kind"], response.outcome) == (503, "Status", reason)
    assert int(response.headers["Retry-After"]) > 0


def test_cached_reads_go_on_with_age_and_warning(outage):
    sidecar, quiet, busy = outage
    with sidecar.watch(f"{quiet}?watch=1") as watch:
        for read in (sidecar.get(f"{quiet}/a"), sidecar.get(quiet), sidecar.get(f"{busy}/a"), watch):
            assert (read.status, read.outcome) == (200, "hit")
            assert read.headers["Warning"].startswith('299 - "')
            assert read.headers["Age"].isdigit()
        watch.wait_for(1)
        assert watch.summary == [("ADDED", "a")]
    assert sidecar.get("/readyz").status == 200


def test_read_that_needs_the_apiserver_gets_503(outage):
    sidecar, quiet, _ = outage
    assert_unavailable(sidecar.get(f"{quiet}/a", LIVE), "live")
    assert_unavailable(sidecar.get(f"{quiet}/a?resourceVersion={FUTURE_VERSION}"), "version-ahead")
    assert_unavailable(sidecar.get("/api/v1/secrets"), "no-informer")
    wait_until(lambda: int(sidecar.get(quiet).headers["Age"]) >= 1)
    assert_unavailable(sidecar.get(quiet, {"Cache-Control": "max-age=0"}), "too-stale")


def test_absence_that_cannot_be_confirmed_is_503_and_not_404(outage):
    sidecar, quiet, _ = outage
    assert_unavailable(sidecar.get(f"{quiet}/nope"), "not-found")


@pytest.mark.parametrize("suffix", ["/written", "/deleted", "", "?watch=1"])
def test_read_behind_a_write_gets_503_and_never_the_stale_answer(outage, suffix):
    sidecar, _, busy = outage
    assert_unavailable(sidecar.get(busy + suffix), "fence")


def test_write_that_was_never_sent_may_be_retried_and_spoils_no_read(outage):
    sidecar, quiet, _ = outage
    response = sidecar.delete(f"{quiet}/a")
    assert response.status == 503
    assert response.headers["Retry-After"]
    assert sidecar.get(f"{quiet}/a").outcome == "hit"


def test_an_old_404_spoils_no_read_of_another_object_in_a_later_outage(sidecar, cache_configmaps):
    maps = cache_configmaps(configmap("a"))
    assert sidecar.delete(maps.url("nope")).status == 404
    sidecar.hop.on(lambda seen: True, lose_response=True)
    assert sidecar.get(maps.url("a")).ok().outcome == "hit"


def test_past_max_staleness_the_cache_stops_answering_until_it_hears_again(api, cluster, namespace, tmp_path):
    path = configmaps_in(namespace)
    api.post(path, configmap("a")).ok()
    with managed_sidecar(cluster, tmp_path, maxStaleness="2s") as sidecar:
        sidecar.add("v1/configmaps", namespace)

        def watch_from_the_cache():
            api.post(path, {"metadata": {"generateName": "tick-"}}).ok()
            watch = sidecar.watch(f"{path}?watch=1", CACHED_ONLY)
            return watch if watch.status == 200 else watch.close()

        with wait_until(watch_from_the_cache) as watch:
            sidecar.hop.go_down()
            assert watch.wait_for_end() == "clean"
        assert_unavailable(sidecar.get(f"{path}/a"), "too-stale")
        sidecar.hop.come_up()
        assert sidecar.get(f"{path}/a").status == 200
        wait_until(watch_from_the_cache, interval=0.2).close()
        assert "Traceback" not in sidecar.log
