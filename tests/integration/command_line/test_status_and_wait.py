import json
import re

import yaml

from cachesvc.localcluster.process import free_ports
from tests.support.commands import cachesvc
from tests.support.identities import Account
from tests.support.objects import configmap
from tests.support.waiting import wait_until


def test_status_shows_informers_and_the_config_line_that_cures_a_miss(
    start_sidecar, api, namespace, tmp_path
):
    api.post(f"/api/v1/namespaces/{namespace}/configmaps", configmap("a")).ok()
    entry = {"resource": "v1/configmaps", "namespaces": [namespace]}
    sidecar = start_sidecar(entry)
    assert "No read has arrived yet" in cachesvc(tmp_path, "status", "--url", sidecar.url).stdout

    pods = f"/api/v1/namespaces/{namespace}/pods"
    for path in [f"/api/v1/namespaces/{namespace}/configmaps/{name}" for name in "aaab"] + [pods] * 2:
        sidecar.get(path, {"User-Agent": "my-operator/1\x9b2J"})
    table = cachesvc(tmp_path, "status", "--url", sidecar.url).stdout
    assert re.search(rf"v1/configmaps +{namespace} +- +synced +1 +\d+Ki +\d+Ki +\d+s +0s +0 +75.0%", table)
    assert table.startswith("Since the start, clients sent 6 requests, and the apiserver got ")
    assert f"2  no-informer: LIST {pods} from my-operator/1" in table
    assert "1  not-found: GET" in table and "trust" not in table
    assert all(line.isprintable() for line in table.split("\n"))
    report = json.loads(cachesvc(tmp_path, "status", "-o", "json", CACHESVC_URL=sidecar.url).stdout)
    assert report["reads"] == {"hit": 3, "miss": 3, "bypass": 0, "hitRatio": 0.5}

    sidecar.write_config(
        {"resources": [entry, *yaml.safe_load(re.search(r"add under resources: (.*)", table)[1])]}
    )
    wait_until(lambda: sidecar.get(pods).outcome == "hit")


def test_status_and_suggest_name_the_key_for_a_watching_programs_reads(
    start_sidecar, api, namespace, tmp_path
):
    path, agent = f"/api/v1/namespaces/{namespace}/configmaps", {"User-Agent": "operator/1"}
    api.post(path, configmap("a")).ok()
    entry = {"resource": "v1/configmaps", "namespaces": [namespace]}
    sidecar = start_sidecar(entry)
    with sidecar.watch(f"{path}?watch=1", agent):
        assert [sidecar.get(f"{path}/a", agent).outcome for _ in range(3)] == ["live"] * 3
    assert (
        sidecar.get(f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/a", agent).outcome == "live"
    )

    table = cachesvc(tmp_path, "status", "--url", sidecar.url).stdout
    assert re.search(r"v1/configmaps .* 100.0% +3 ", table)
    assert re.search(r"3  live \(bypass\): GET .* from operator/1\n.*`plainReads: cached`", table)
    assert table.count("plainReads") == 1
    text = sidecar.get("/cachesvc/v1/suggestion").ok().json["config"]
    assert (yaml.safe_load(text)["resources"], "\n# v1/configmaps: a program" in text) == ([entry], True)
    assert "leases" not in text


def test_status_counts_what_the_audit_log_does(start_sidecar, cluster, api, namespace, audit, tmp_path):
    account, path = Account(api, namespace), f"/api/v1/namespaces/{namespace}/configmaps"
    kubeconfig = cluster.write_kubeconfig(tmp_path / "kubeconfig", cluster.url, {"token": account.token})
    entry = {"resource": "v1/configmaps", "namespaces": [namespace]}
    sidecar = start_sidecar(entry, kubeconfig=kubeconfig, allowWrites=True)
    for each in (path, path, f"{path}/absent", "/version", "/api/v1/pods"):
        sidecar.get(each)
    assert sidecar.post(path, configmap("a")).status == 403
    assert sidecar.post(path, b"", {"Content-Length": str(5 << 20)}).status == 413
    assert [sidecar.metric("cachesvc_writes_total", result=it) for it in ("forwarded", "refused")] == [1, 1]
    report = json.loads(cachesvc(tmp_path, "status", "-o", "json", "--url", sidecar.url).stdout)
    logged = [each for each in audit.requests() if each["user"]["username"] == account.user]
    assert (report["clientRequests"], report["upstreamRequests"]) == (7, len(logged))
    assert report["upstreamRequestsByPurpose"]["forward"] == sum(it["userAgent"] == "tests" for it in logged)


def test_wait_says_why_it_gave_up_and_succeeds_once_ready(start_sidecar, group, tmp_path):
    sidecar = start_sidecar(f"{group}/v1/widgets", wait=False)
    wait_until(lambda: b"is missing" in sidecar.get("/readyz").body)
    gave_up = cachesvc(tmp_path, "wait", "--url", sidecar.url, "--timeout=300ms")
    assert (gave_up.returncode, f"{group}/v1/widgets is missing" in gave_up.stderr) == (1, True)
    sidecar.write_config({"resources": ["v1/nodes"]})
    assert cachesvc(tmp_path, "wait", "--url", sidecar.url).returncode == 0


def test_status_says_when_no_sidecar_answers(tmp_path):
    done = cachesvc(tmp_path, "status", f"--url=127.0.0.1:{free_ports(1)[0]}")
    assert (done.returncode, "no sidecar answers" in done.stderr) == (1, True)
