"""kube-scheduler's watches are mostly quiet. After a restart, each returns to the cache at its next event."""

import contextlib
import itertools
import json
import time

import pytest

from cachesvc.localcluster.binaries import DEFAULT_VERSION, cache_folder
from cachesvc.localcluster.cluster import LocalCluster
from cachesvc.localcluster.process import Process, free_ports
from tests.support.client import Client
from tests.support.objects import pod
from tests.support.sidecar import Sidecar, isolated_env
from tests.support.waiting import wait_until
from tests.support.watching import Collection, changes_until

PODS = "/api/v1/namespaces/default/pods"
ROOM = {"cpu": "4", "memory": "8Gi", "pods": "110"}


def scheduler_of(cluster):
    """The newest test cluster is built without one."""
    folders = (cluster.binaries, cache_folder() / f"kubernetes-{DEFAULT_VERSION}" / "bin")
    if not (found := [path for folder in folders if (path := folder / "kube-scheduler").exists()]):
        pytest.skip("there is no kube-scheduler beside the cluster's programs")
    return found[0]


def kubeconfig_for(address, folder):
    cluster = {"server": f"https://{address}", "certificate-authority": str(folder / "ca.crt")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "sidecar",
        "clusters": [{"name": "sidecar", "cluster": cluster}],
        "users": [{"name": "sidecar", "user": {"tokenFile": str(folder / "token")}}],
        "contexts": [{"name": "sidecar", "context": {"cluster": "sidecar", "user": "sidecar"}}],
    }
    (path := folder.parent / "through-sidecar").write_text(json.dumps(config))
    return path


def watchers_of(sidecar):
    return sidecar.get("/cachesvc/v1/watchers").ok().json["items"]


def cached_watches(sidecar):
    """The paths of all watches, once none is forwarded."""
    watchers = watchers_of(sidecar)
    assert [each["path"] for each in watchers if not each["cached"]] == []
    return sorted(each["path"] for each in watchers)


def assert_schedules(api, name):
    api.post(PODS, pod(name)).ok()
    wait_until(lambda: api.get(f"{PODS}/{name}").json["spec"].get("nodeName"), timeout=60)


@pytest.mark.parametrize("declared", [False, True], ids=["on-demand", "declared"])
def test_schedulers_watches_return_to_the_cache_after_a_restart(tmp_path, declared):
    address, mounted = f"127.0.0.1:{free_ports(1)[0]}", tmp_path / "client"
    config = {"tlsListen": address, "clientDir": str(mounted), "tlsDir": str(tmp_path / "tls")}
    config |= {"allowWrites": True, "onDemand": ["*"]}
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(LocalCluster(tmp_path))
        api = Client.admin_of(cluster)
        api.post("/api/v1/nodes", {"metadata": {"name": "n"}, "status": {"allocatable": ROOM}}).ok()
        api.patch("/api/v1/nodes/n", {"spec": {"taints": None}}).ok()
        first = stack.enter_context(Sidecar(tmp_path / "first", cluster.kubeconfig, config)).wait_ready()
        flags = [
            f"--kubeconfig={kubeconfig_for(address, mounted)}",
            "--secure-port=0",
            "--leader-elect=false",
        ]
        scheduler = Process(
            [scheduler_of(cluster), *flags], tmp_path / "scheduler.log", isolated_env(tmp_path)
        )
        stack.callback(scheduler.stop)
        stack.callback(lambda: print(scheduler.log_tail()))
        assert_schedules(api, "before")
        watches = wait_until(lambda: cached_watches(first), timeout=90)
        if declared:
            names = (
                "/".join(filter(None, map(it.get, ("group", "version", "resource"))))
                for it in first.informers()
            )
            config |= {"onDemand": [], "resources": list(names)}
        # client-go lists again after a watch that lasted under a second, which would make this too easy.
        time.sleep(2)

        first.stop()
        # The new informers then begin at a version that no watch has reached.
        api.post("/api/v1/namespaces/default/configmaps", {"metadata": {"name": "meanwhile"}}).ok()
        second = stack.enter_context(Sidecar(tmp_path / "second", cluster.kubeconfig, config))
        wait_until(lambda: sorted(each["path"] for each in watchers_of(second)) == watches, timeout=90)

        def has_moved_at_its_event():
            assert_schedules(api, f"p{next(numbers)}")
            return all(each["cached"] for each in watchers_of(second) if each["path"].endswith("/pods"))

        numbers = itertools.count()
        wait_until(has_moved_at_its_event, timeout=90, interval=1)
        assert second.metric("cachesvc_reads_total", verb="watch", result="miss") > len(watches) / 2
        assert second.metric("cachesvc_reads_total", verb="list") == 0
        assert_schedules(api, "after")
    assert "Traceback" not in first.log + second.log


def test_watch_that_has_moved_keeps_its_predicate_and_follows_its_informer(api, start_sidecar, namespace):
    maps, sidecar, names = Collection(api, "v1/configmaps", namespace), start_sidecar(), []

    def add_one():
        names.append(f"n{len(names)}")
        maps.create(names[-1])
        return True

    with sidecar.watch(
        maps.watch_url(resourceVersion=maps.version(), **{"cachesvc.predicate": "labels"})
    ) as watch:
        maps.cache_in(sidecar, dropManagedFields=True)
        wait_until(lambda: add_one() and cached_watches(sidecar), timeout=90, interval=0.1)
        maps.edit("n0", annotations={"passes": "no"})
        add_one()
        events = changes_until(watch, names[-1])
        assert watch.summary == [("ADDED", name) for name in names]
        assert "managedFields" not in events[-1]["object"]["metadata"]
        assert (sidecar.stop(), watch.wait_for_end()) == (0, "clean")


def test_watch_of_all_namespaces_never_moves_into_a_merged_view(api, start_sidecar, namespace):
    everywhere, member = Collection(api, "v1/pods"), Collection(api, "v1/pods", namespace)
    sidecar, start = start_sidecar(), everywhere.version()
    with (
        sidecar.watch(everywhere.watch_url(resourceVersion=start)) as wide,
        sidecar.watch(member.watch_url(resourceVersion=start)),
    ):
        entry = {"resource": "v1/pods", "namespaces": [namespace], "allNamespaces": "merge"}
        sidecar.write_config({"resources": [entry]})
        names = (f"p{number}" for number in itertools.count())
        wait_until(
            lambda: member.create(next(names)) and sidecar.metric("cachesvc_forwarded_watches") == 1,
            interval=0.5,
        )
        Collection(api, "v1/pods", "default").create(namespace)
        assert changes_until(wide, namespace)
