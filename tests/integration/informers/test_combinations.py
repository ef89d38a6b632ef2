"""Where two features meet."""

import contextlib
import itertools

from tests.support.faults import list_page, refusal, streaming_list
from tests.support.identities import Account
from tests.support.objects import configmap
from tests.support.waiting import wait_until

EVERY_NAMESPACE = "/api/v1/configmaps"


def with_one_configmap(api, namespace):
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    api.post(path, configmap("a")).ok()
    return path, {"resource": "v1/configmaps", "namespaces": [namespace]}


def test_miss_on_another_name_raises_no_fence_for_an_informer_of_one_object(api, namespace, start_sidecar):
    path, entry = with_one_configmap(api, namespace)
    sidecar = start_sidecar(entry | {"fieldSelector": "metadata.name=a"})
    assert sidecar.get(f"/cachesvc/live{path}/absent").status == 404
    assert sidecar.get(f"{path}?fieldSelector=metadata.name=a").outcome == "hit"
    assert sidecar.metric("cachesvc_fence_waits_total") == 0


def test_watch_that_awaits_a_forbidden_informer_moves_to_a_narrower_one(
    api, namespace, hop, start_sidecar, tmp_path
):
    path, entry = with_one_configmap(api, namespace)
    refusing = hop.on(lambda seen: seen.path == EVERY_NAMESPACE, held=True, times=1)
    # With its retry held too, the wider informer never changes again.
    hop.on(lambda seen: seen.path == EVERY_NAMESPACE, held=True)
    kubeconfig = hop.kubeconfig(tmp_path / "kubeconfig", Account(api, namespace).token)
    sidecar = start_sidecar("v1/configmaps", entry, kubeconfig=kubeconfig, wait=False)
    wait_until(sidecar.informers)
    with sidecar.watch(f"{path}?watch=1") as watch:
        refusing.held = False
        watch.wait_for(1)
        assert (watch.outcome, watch.summary) == ("hit", [("ADDED", "a")])


def test_forbidden_read_of_all_namespaces_does_not_stop_caching_one_on_demand(
    api, cluster, namespace, start_sidecar, tmp_path
):
    path, _ = with_one_configmap(api, namespace)
    kubeconfig = cluster.write_kubeconfig(
        tmp_path / "kubeconfig", cluster.url, {"token": Account(api, namespace).token}
    )
    sidecar = start_sidecar(kubeconfig=kubeconfig, onDemand=["*"])
    wait_until(lambda: sidecar.get(EVERY_NAMESPACE).outcome == "forbidden")
    wait_until(lambda: sidecar.get(path).outcome == "hit")


def test_widening_an_entry_by_reload_keeps_its_hits_and_watchers(api, namespace, hop, start_behind_hop):
    path, entry = with_one_configmap(api, namespace)
    sidecar = start_behind_hop(entry)
    loading = hop.on(lambda seen: seen.path == EVERY_NAMESPACE, held=True)
    with sidecar.watch(f"{path}?watch=1") as watch:
        sidecar.write_config({"resources": ["v1/configmaps"]})
        wait_until(lambda: [each["namespace"] for each in sidecar.informers()] == [""])
        assert sidecar.get(path).outcome == "hit"
        loading.held = False
        wait_until(lambda: sidecar.informers()[0]["watchers"] == 1)
        api.post(path, configmap("b")).ok()
        watch.wait_for(2)
        assert watch.summary == [("ADDED", "a"), ("ADDED", "b")]


def test_protobuf_watch_ends_when_its_resource_becomes_cached(api, namespace, start_sidecar):
    path, entry = with_one_configmap(api, namespace)
    sidecar = start_sidecar()
    with contextlib.closing(sidecar.connect()) as connection:
        accept = {"Accept": "application/vnd.kubernetes.protobuf, */*"}
        connection.request("GET", f"{path}?watch=1&resourceVersion={api.get(path).version}", None, accept)
        response = connection.getresponse()
        assert "protobuf" in response.headers["Content-Type"]
        sidecar.add(**entry)
        api.post(path, configmap("b")).ok()
        assert response.read() == b""


def test_typo_saved_during_an_outage_never_replaces_the_running_entry(hop, start_behind_hop):
    sidecar = start_behind_hop("v1/nodes")
    hop.go_down()
    sidecar.write_config({"resources": ["v1/nodez"]})
    wait_until(lambda: "waits for the apiserver" in sidecar.log)
    hop.come_up()
    wait_until(lambda: sidecar.metric("cachesvc_config_valid") == 0)
    assert [each["resource"] for each in sidecar.informers()] == ["nodes"]


def test_false_404_from_an_apiserver_that_starts_late_is_not_taken_for_a_typo(hop, start_behind_hop):
    hop.go_down()
    sidecar = start_behind_hop("apps/v1/deployments", wait=False)
    wait_until(lambda: "cannot connect" in sidecar.log)
    denying = hop.on(lambda seen: seen.path in ("/apis", "/apis/apps/v1"), answer=refusal(404), times=4)
    hop.come_up()
    sidecar.wait_ready()
    assert denying.times == 0


def test_forwarded_reads_do_not_cancel_the_backoff_of_a_load_that_fails(hop, start_behind_hop):
    hop.on(lambda seen: list_page(seen) or streaming_list(seen), answer=refusal(504))
    sidecar = start_behind_hop("v1/nodes", wait=False)

    def attempts():
        sidecar.get("/api/v1/nodes").ok()
        times = [seen.at for seen in hop.requests if list_page(seen)]
        return times if len(times) >= 4 else None

    gaps = [later - earlier for earlier, later in itertools.pairwise(wait_until(attempts, 60, interval=0.2))]
    assert gaps[2] >= 3.2
