import itertools
import json
import subprocess

import yaml

from tests.support.client import Client
from tests.support.commands import cachesvc
from tests.support.objects import configmap

VERBS = ["get", "list", "watch", "create", "update", "patch", "delete"]


def test_printed_rbac_is_enough_for_the_configuration_and_no_more(
    cluster, api, new_namespace, start_sidecar, tmp_path
):
    home, other = new_namespace(), new_namespace()
    api.post(f"/api/v1/namespaces/{home}/configmaps", configmap("a")).ok()
    api.post(f"/api/v1/namespaces/{home}/serviceaccounts", {"metadata": {"name": "me"}}).ok()
    token = (
        api.post(f"/api/v1/namespaces/{home}/serviceaccounts/me/token", {"spec": {}})
        .ok()
        .json["status"]["token"]
    )
    kubeconfig = cluster.write_kubeconfig(tmp_path / "me.kubeconfig", cluster.url, {"token": token})
    entries = [
        {"resource": "v1/configmaps", "namespaces": [home]},
        {"resource": "v1/secrets", "namespaces": [home], "fieldSelector": "metadata.name=mine"},
        {"resource": "apps/v1/deployments", "namespaces": [other]},
        "apps/v1/deployments",
    ]
    (config := tmp_path / "config.yaml").write_text(json.dumps({"resources": entries}))
    check = ["check", "--config", config, "--kubeconfig", kubeconfig]
    before = cachesvc(tmp_path, *check)
    assert (before.returncode, 'cannot list resource "configmaps"' in before.stdout) == (1, True)

    printed = cachesvc(tmp_path, "rbac", "--config", config, "--service-account", f"{home}/me").stdout
    assert [each["kind"] for each in yaml.safe_load_all(printed)] == [
        "ClusterRole",
        "ClusterRoleBinding",
        "Role",
        "RoleBinding",
    ]
    kubectl = [cluster.binaries / "kubectl", "--kubeconfig", cluster.kubeconfig, "--cache-dir", tmp_path]
    subprocess.run([*kubectl, "create", "--validate=false", "-f-"], input=printed.encode(), check=True)

    sidecar = start_sidecar(*entries, kubeconfig=kubeconfig)
    assert cachesvc(tmp_path, *check).returncode == 0
    configmaps = f"/api/v1/namespaces/{home}/configmaps"
    assert [sidecar.get(path).status for path in (f"{configmaps}/b", f"/cachesvc/live{configmaps}/a")] == [
        404,
        200,
    ]
    assert sidecar.get(f"/api/v1/namespaces/{home}/secrets/mine").status == 404

    def may(verb, namespace, resource):
        group, plural, name = resource
        attributes = {"verb": verb, "namespace": namespace, "group": group, "resource": plural, "name": name}
        review = me.post(
            "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
            {"spec": {"resourceAttributes": attributes}},
        )
        return review.ok().json["status"]["allowed"]

    me = Client(cluster.url, token, cluster.ca_file)
    maps, mine, deployments = ("", "configmaps", ""), ("", "secrets", "mine"), ("apps", "deployments", "")
    asked = list(
        itertools.product(
            VERBS, [home, other], [maps, mine, deployments, ("", "secrets", ""), ("", "pods", "")]
        )
    )
    needed = [(home, maps), (home, mine), (home, deployments), (other, deployments)]
    assert {each for each in asked if may(*each)} == {
        (verb, *place) for verb in VERBS[:3] for place in needed
    }


def test_check_reports_each_resource_and_forgives_optional_ones(cluster, group, tmp_path):
    def check(*entries, flags=()):
        (config := tmp_path / "config.yaml").write_text(json.dumps({"resources": entries}))
        return cachesvc(tmp_path, "check", "--config", config, "--kubeconfig", cluster.kubeconfig, *flags)

    fine = check("deploy", {"resource": f"widgets.{group}", "optional": True})
    assert (fine.returncode, "ok       apps/v1/deployments can be listed and watched" in fine.stdout) == (
        0,
        True,
    )
    mistakes = [{"resource": "v1/pods", "fieldSelector": "spec.colour=red"}, "v1/componentstatuses"]
    broken = check(*mistakes)
    assert broken.returncode == 2
    assert "field label not supported: spec.colour" in broken.stdout
    assert "does not support watch" in broken.stdout
    assert check(*mistakes, flags=["--offline"]).returncode == 0


def test_check_names_the_paths_that_a_schema_lacks(cluster, namespace, tmp_path):
    good = ["spec.volumes.secret.secretName", "spec.nodeSelector.zone", "metadata.labels.example.com/app"]
    pods = {"resource": "v1/pods", "namespaces": [namespace], "indexes": [*good, "spec.nodeName.first"]}
    secrets = {"resource": "v1/secrets", "namespaces": [namespace], "referencedBy": "spec.volume.secret"}
    (config := tmp_path / "config.yaml").write_text(
        json.dumps({"queues": [{"name": "q", "for": pods, "watches": [secrets]}]})
    )
    done = cachesvc(tmp_path, "check", "--config", config, "--kubeconfig", cluster.kubeconfig)
    assert done.returncode == 2
    assert [line.partition("schema has ")[2] for line in done.stdout.splitlines() if "FAILED" in line] == [
        "no spec.nodeName.first, so `indexes: spec.nodeName.first` matches nothing",
        "no spec.volume, so `referencedBy: spec.volume.secret` matches nothing; did you mean spec.volumes?",
    ]
