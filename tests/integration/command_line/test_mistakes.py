import json

import pytest

from tests.support.commands import cachesvc

ANY_PORT = "--listen=127.0.0.1:0"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["serve", "--resorce=pods"], "unrecognized arguments: --resorce"),
        (["serve", "--log-level=loud"], "'loud' is not one of debug, info"),
        (["serve", "--config=nope.yaml"], "cannot read the config file nope.yaml: No such file"),
        (["serve", "--resource=pods", ANY_PORT], "does not exist; pass --kubeconfig"),
        (["check", "--listen=8080"], "--listen: listen: '8080' is not an address"),
        (["check"], "pass --config or --resource"),
        (["wait", "--timeout=soon"], "write it like 30s"),
        (["status", "--url=https://x"], "write it like http://127.0.0.1:8080"),
        (["rbac", "--resource=v1/pods", "--service-account=me"], "is not NAMESPACE/NAME"),
        (["rbac", "--resource=pods", "--service-account=a/b"], "spell pods in full"),
    ],
)
def test_bad_usage_exits_2_with_the_cause(tmp_path, args, message):
    done = cachesvc(tmp_path, *args)
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("v1/podz", "did you mean v1/pods?"),
        ("deploymnet", "did you mean deployment?"),
        ({"resource": "nodes", "namespaces": ["a"]}, "v1/nodes is cluster-scoped; remove"),
    ],
)
def test_serve_exits_2_for_a_resource_that_can_never_be_served(cluster, tmp_path, entry, message):
    (config := tmp_path / "config.yaml").write_text(json.dumps({"resources": [entry]}))
    done = cachesvc(tmp_path, "serve", ANY_PORT, "--config", config, "--kubeconfig", cluster.kubeconfig)
    assert done.returncode == 2
    assert message in done.stderr.splitlines()[-1]


def test_every_spelling_of_a_resource_means_the_same_informer(start_sidecar):
    spellings = ["apps/v1/deployments", "deployments.apps", "deployments.v1.apps", "Deployment", "deploy"]
    sidecar = start_sidecar(
        args=["--resource", ",".join(spellings[:3]), *(f"--resource={s}" for s in spellings[3:])]
    )
    assert [(each["group"], each["version"], each["resource"]) for each in sidecar.informers()] == [
        ("apps", "v1", "deployments")
    ]
