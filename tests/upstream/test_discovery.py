"""Names mean what they mean to kubectl, whichever discovery the apiserver offers."""

import asyncio
import json

import pytest

from cachesvc.kube.resources import parse_resource_name
from cachesvc.upstream.auth.rotation import RotatingCredentials
from cachesvc.upstream.client import Upstream
from cachesvc.upstream.discovery import Discovery, NotServedError
from cachesvc.upstream.errors import ApiError
from tests.support.commands import cachesvc
from tests.support.objects import crd, install_crd
from tests.support.waiting import wait_until

GROUP = "names.example.com"


@pytest.fixture(scope="module", autouse=True)
def crds(api):
    install_crd(api, crd(f"v2.{GROUP}", "Stage"))
    install_crd(api, crd(f"v2.{GROUP}", "Twin"))
    install_crd(api, crd(GROUP, "Twin", versions=("v2", "v3", "next")))
    aggregated = {"Accept": "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,*/*"}
    wait_until(lambda: b'"next"' in api.get("/apis", aggregated).body and b'"next"' in api.get("/apis").body)


@pytest.fixture
def legacy(api, hop):
    for root in ("/api", "/apis"):
        hop.on(lambda seen, root=root: seen.path == root, answer=(200, {}, api.get(root).ok().body))


@pytest.fixture
def resolve(hop, tmp_path):
    async def ask(text):
        upstream = Upstream(RotatingCredentials(str(hop.kubeconfig(tmp_path / "kubeconfig")), None, {}))
        try:
            return str((await Discovery(upstream).resolve(parse_resource_name(text))).resource)
        finally:
            await upstream.close()

    return lambda text: asyncio.run(ask(text))


@pytest.mark.parametrize("discovery", ["aggregated", "legacy"])
def test_names_that_kubectl_takes_are_found(request, resolve, discovery):
    if discovery == "legacy":
        request.getfixturevalue("legacy")
    meanings = {
        f"stages.v2.{GROUP}": f"v2.{GROUP}/v1/stages",
        f"Stage.v1.v2.{GROUP}": f"v2.{GROUP}/v1/stages",
        f"twins.v2.{GROUP}": f"{GROUP}/v2/twins",
        f"twins.next.{GROUP}": f"{GROUP}/next/twins",
        f"twins.{GROUP}": f"{GROUP}/v3/twins",
        "deployments.apps": "apps/v1/deployments",
        "deploy": "apps/v1/deployments",
        "deployments.": "apps/v1/deployments",
        "events": "v1/events",
        "ingresses.networking": "networking.k8s.io/v1/ingresses",
        "hpa.autoscal": "autoscaling/v2/horizontalpodautoscalers",
    }
    assert {text: resolve(text) for text in meanings} == meanings
    with pytest.raises(NotServedError):
        resolve(f"{GROUP}/v2/stages")


def test_one_failing_group_hides_no_other_and_is_named(legacy, hop, resolve):
    down = json.dumps({"kind": "Status", "code": 503, "message": "down"}).encode()
    hop.on(lambda seen: seen.path == f"/apis/v2.{GROUP}/v1", answer=(503, {}, down))
    assert resolve("deploy") == "apps/v1/deployments"
    with pytest.raises(NotServedError, match=f"discovery of v2.{GROUP}/v1 is failing"):
        resolve("stages")
    with pytest.raises(ApiError, match="down"):
        resolve(f"stages.v2.{GROUP}")


def test_group_that_starts_like_a_version_is_cached_and_granted(cluster, start_sidecar, tmp_path):
    name = f"stages.v2.{GROUP}"
    sidecar = start_sidecar(name, wait=False).wait_ready(20)
    assert sidecar.get(f"/apis/v2.{GROUP}/v1/stages").outcome == "hit"

    rbac = ["rbac", f"--resource={name}", "--service-account=a/b"]
    assert f"- v2.{GROUP}\n" in cachesvc(tmp_path, *rbac, "--kubeconfig", cluster.kubeconfig).stdout
    offline = cachesvc(tmp_path, *rbac)
    assert (offline.returncode, f"granted as {GROUP}/v2/stages" in offline.stderr) == (0, True)
