"""The config file is applied again when it changes, and on SIGHUP."""

import functools
import json
import os
import signal

import pytest

from tests.support.managed import INFORMERS, configmaps_in, managed_sidecar
from tests.support.objects import configmap
from tests.support.waiting import wait_until

RELOADS = "cachesvc_config_reloads_total"


@pytest.fixture(scope="module")
def sidecar(cluster, tmp_path_factory):
    with managed_sidecar(cluster, tmp_path_factory.mktemp("reloading")) as sidecar:
        yield sidecar


def entry(*namespaces, **more):
    return {"resource": "v1/configmaps", "namespaces": namespaces, **more}


def counted(sidecar, result, action):
    before = sidecar.metric(RELOADS, result=result)
    action()
    wait_until(lambda: sidecar.metric(RELOADS, result=result) > before)


def reload(sidecar, *resources, **config):
    counted(sidecar, "ok", lambda: sidecar.write_config({"resources": resources, **config}))
    wait_until(lambda: all(informer["state"] == "synced" for informer in sidecar.informers()))


def hang_up(sidecar):
    os.kill(sidecar.process.pid, signal.SIGHUP)


def namespaces_of(sidecar):
    return [informer["namespace"] for informer in sidecar.informers()]


def test_reload_adds_and_removes_and_leaves_the_rest_untouched(
    api, sidecar, namespace, new_namespace, maps, audit, upstream_watches
):
    dropped, added = new_namespace(), new_namespace()
    reload(sidecar, entry(namespace, dropped))
    (upstream,) = upstream_watches()
    with sidecar.watch(f"{maps}?watch=1") as kept, sidecar.watch(f"{configmaps_in(dropped)}?watch=1") as lost:
        reload(sidecar, entry(added), entry(namespace, indexes=["data.n"]))
        assert namespaces_of(sidecar) == [namespace, added]
        assert lost.wait_for_end() == "clean"
        api.post(maps, configmap("a", data={"n": "1"})).ok()
        kept.wait_for(1)
    assert sidecar.get(f"{maps}?fieldSelector=data.n=1").names == ["a"]
    assert upstream_watches() == [upstream]
    wait_until(lambda: audit.open_watches(dropped) == [])


def test_reload_that_narrows_a_scope_keeps_the_watchers_that_it_still_covers(api, sidecar, namespace, maps):
    reload(sidecar, entry(namespace))
    with sidecar.watch(f"{maps}?watch=1&labelSelector=owner=me") as watch:
        reload(sidecar, entry(namespace, labelSelector="owner=me"))
        api.post(maps, configmap("a", {"owner": "me"})).ok()
        watch.wait_for(1)
        assert (watch.outcome, watch.summary) == ("hit", [("ADDED", "a")])


def test_configmap_symlink_swap_is_noticed(sidecar, namespace, new_namespace, tmp_path):
    def swap(link, target):
        link.with_suffix(".tmp").symlink_to(target)
        link.with_suffix(".tmp").replace(link)

    other = new_namespace()
    for name in (namespace, other):
        (tmp_path / name).mkdir()
        file = tmp_path / name / "config.yaml"
        file.write_text(json.dumps({"listen": "127.0.0.1:0", "resources": [entry(name)]}))
        os.utime(file, (0, 0))
    swap(tmp_path / "..data", namespace)
    swap(sidecar.config_file, tmp_path / "..data" / "config.yaml")
    wait_until(lambda: namespaces_of(sidecar) == [namespace])
    counted(sidecar, "ok", lambda: swap(tmp_path / "..data", other))
    assert namespaces_of(sidecar) == [other]


def test_sighup_reloads_a_file_that_has_not_changed(sidecar, namespace, upstream_watches):
    reload(sidecar, entry(namespace))
    (upstream,) = upstream_watches()
    counted(sidecar, "ok", lambda: hang_up(sidecar))
    assert upstream_watches() == [upstream]


def test_bad_file_is_reported_while_the_last_good_one_runs(sidecar, namespace, maps, upstream_watches):
    reload(sidecar, entry(namespace))
    (upstream,) = upstream_watches()
    for content, named in [
        (b"resources: [", "line"),
        (b"resorces: []", "resorces"),
        (b"resources: [v1/confgmaps]", "confgmaps"),
        (b"resources: [{resource: v1/nodes, namespaces: [a]}]", "cluster-scoped"),
        (b"\xff\x00", "config.yaml"),
        (None, "config.yaml"),
    ]:
        logged = len(sidecar.log)
        if content is None:
            sidecar.config_file.unlink()
        else:
            sidecar.config_file.with_suffix(".new").write_bytes(content)
            sidecar.config_file.with_suffix(".new").replace(sidecar.config_file)
        hang_up(sidecar)
        wait_until(lambda logged=logged, named=named: named in sidecar.log[logged:].partition("last good")[2])
        assert sidecar.metric("cachesvc_config_valid") == 0
        assert sidecar.get(maps).outcome == "hit"
    assert sidecar.metric(RELOADS, result="error") >= 6
    assert upstream_watches() == [upstream]
    reload(sidecar, entry(namespace))
    assert sidecar.metric("cachesvc_config_valid") == 1


def test_reload_cannot_pass_max_informers_beside_the_admin_apis(sidecar, namespace, new_namespace):
    held, added = new_namespace(), new_namespace()
    reload(sidecar, entry(namespace), maxInformers=2)
    informer_id = sidecar.add("v1/configmaps", held)
    try:
        for resources, limit in [([entry(namespace, added)], 2), ([entry(namespace)], 1)]:
            config = {"resources": resources, "maxInformers": limit}
            counted(sidecar, "error", lambda config=config: sidecar.write_config(config))
            assert namespaces_of(sidecar) == [namespace, held]
            assert sidecar.metric("cachesvc_config_valid") == 0
            assert f"1 from the admin API or onDemand would exceed {limit}" in sidecar.log
        reload(sidecar, entry(namespace, held), maxInformers=2)
    finally:
        reload(sidecar)
        sidecar.remove(informer_id)


def test_mistake_reloaded_in_an_outage_is_undone_when_the_apiserver_returns(
    hop, start_behind_hop, namespace, maps
):
    running = start_behind_hop(entry(namespace))
    hop.go_down()
    starting = start_behind_hop(entry(namespace), wait=False)
    mistaken_from_the_start = start_behind_hop("v1/podz", wait=False)
    good = [entry(namespace), {"resource": "v1/secrets", "namespaces": [namespace]}]
    for each, resources in [
        (starting, good),
        (starting, [*good, "v1/podz"]),
        (running, [good[0], "v1/podz"]),
    ]:
        counted(each, "ok", functools.partial(each.write_config, {"resources": resources}))
    hop.come_up()

    for each in (starting, running):
        wait_until(lambda each=each: "last good" in each.log or not each.process.running)
        assert "last good configuration: resource: the apiserver does not serve v1/podz" in each.log
        assert each.metric("cachesvc_config_valid") == 0
        assert [informer["resource"] for informer in each.informers()] == ["configmaps"]
        wait_until(lambda each=each: each.wait_ready().get(maps).outcome == "hit")
    wait_until(lambda: not mistaken_from_the_start.process.running)
    assert mistaken_from_the_start.stop() == 2


def test_settings_apply_at_once_but_the_address_awaits_a_restart(sidecar, namespace, maps):
    reload(sidecar, entry(namespace), allowWrites=True, listen="localhost:0")
    assert sidecar.post(maps, configmap("a")).status == 201
    assert "listen has changed, and takes effect at the next start" in sidecar.log
    reload(sidecar, entry(namespace))
    assert sidecar.post(maps, configmap("b")).status == 405


def test_file_and_admin_api_each_keep_what_they_want(sidecar, namespace, upstream_watches):
    reload(sidecar, entry(namespace))
    (upstream,) = upstream_watches()
    (informer,) = sidecar.post(f"{INFORMERS}?holder=me", entry(namespace)).json["items"]
    url = f"{INFORMERS}/{informer['id']}"
    assert informer["source"] == "file"
    refused = sidecar.delete(url)
    assert (refused.status, refused.json["kind"]) == (409, "Status")
    reload(sidecar)
    assert sidecar.get(url).json["source"] == "api"
    assert upstream_watches() == [upstream]
    assert sidecar.delete(f"{url}?holder=me").status == 204
    assert sidecar.informers() == []
