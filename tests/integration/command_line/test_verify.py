import json

import pytest

from cachesvc.localcluster.process import free_ports
from tests.support.commands import cachesvc
from tests.support.hop import informer_watch
from tests.support.objects import configmap
from tests.support.sidecar import CACHED_ONLY


@pytest.fixture
def verify(tmp_path):
    return lambda sidecar, *args: cachesvc(tmp_path, "verify", "--url", sidecar.url, *args)


def test_verify_names_what_it_repairs_and_exits_1_only_for_a_mismatch(
    start_behind_hop, hop, api, namespace, verify
):
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    hop.on(
        informer_watch, edit=lambda line: b"" if b"swallowed" in line else line.replace(b"true-", b"fake-")
    )
    sidecar = start_behind_hop({"resource": "v1/configmaps", "namespaces": [namespace]})
    sidecar.catch_up(path, api.post(path, configmap("altered", data={"a": "true-value"})).ok().version)
    done = verify(sidecar)
    assert done.returncode == 0
    assert (
        f"another body, as after a CRD's edit, and are refreshed:\n    {namespace}/altered\n" in done.stdout
    )

    api.post(path, configmap("swallowed")).ok()
    sidecar.catch_up(path, version := api.post(path, configmap("later")).ok().version)
    done = verify(sidecar)
    assert done.returncode == 1
    assert f"at version {version}, and is repaired:\n  {namespace}/swallowed " in done.stdout
    assert sidecar.metric("cachesvc_informer_mismatches_total") == 1
    assert sidecar.get(path, CACHED_ONLY).json["items"] == api.get(path).json["items"]

    done = verify(sidecar, "-o", "json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["result"]) == (0, "match")
    [item] = report["items"]
    assert (item["id"], item["mismatches"], item["changedBodies"]) == (sidecar.informers()[0]["id"], [], [])


def test_check_that_cannot_be_made_is_never_a_pass(start_sidecar, namespace, group, verify, tmp_path):
    sidecar = start_sidecar()
    done = verify(sidecar)
    assert (done.returncode, "nothing was verified" in done.stdout) == (3, True)

    sidecar.add("v1/configmaps", namespace)
    sidecar.wait_for(sidecar.add(f"{group}/v1/widgets", wait=False), state="missing")
    done = verify(sidecar)
    assert (done.returncode, "could not be checked: it is missing" in done.stdout) == (3, True)
    assert "1 match, 0 mismatch, 1 unchecked" in done.stdout

    done = cachesvc(tmp_path, "verify", f"--url=127.0.0.1:{free_ports(1)[0]}")
    assert (done.returncode, "no sidecar answers" in done.stderr) == (3, True)
