from pathlib import Path

import pytest
import yaml

from cachesvc.config.errors import ConfigError
from cachesvc.inject.sidecar import Sidecar
from cachesvc.kube.resources import DNS_SUBDOMAIN
from tests.inject.manifests import SIDECAR, injected, injected_text, notes, pod_of, workload


def config_map_of(manifest):
    return pod_of(manifest)["volumes"][0]["configMap"]["name"]


def test_each_workload_gets_its_own_config_map_in_its_namespace():
    result = injected(
        workload(),
        workload(kind="StatefulSet"),
        workload(kind="DaemonSet", metadata={"namespace": "123"}),
        workload(kind="DaemonSet", metadata={"namespace": "ops"}),
        workload("x" * 252 + "a"),
        workload("x" * 252 + "b"),
    )
    for config_map, manifest in zip(result[::2], result[1::2], strict=True):
        name = config_map["metadata"]["name"]
        assert name == config_map_of(manifest)
        assert len(name) <= 253 and DNS_SUBDOMAIN.fullmatch(name)
        assert config_map["metadata"].get("namespace") == manifest["metadata"].get("namespace")
        assert config_map["data"] == {"cachesvc.yaml": SIDECAR.config_text}
    assert len({(it["metadata"]["name"], it["metadata"].get("namespace")) for it in result[::2]}) == 6


def test_workloads_of_several_accounts_draw_a_note_about_roles():
    assert notes(workload("a"), workload("b")) == []
    [note] = notes(workload("a", serviceAccountName="operator"), workload("redis"))
    assert "run as operator, default" in note and "grant each the roles" in note


def test_someone_elses_config_map_is_never_replaced():
    theirs = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "operator-deployment-cachesvc"}}
    with pytest.raises(ConfigError, match="would replace another"):
        injected(theirs, workload())


def test_second_run_with_another_image_and_config_is_as_a_first():
    text, other = yaml.safe_dump(workload()), Sidecar("team/cachesvc:2", "resources: [v1/nodes]\n")
    assert injected_text(injected_text(text), other) == injected_text(text, other)


def test_new_config_leaves_the_pod_as_it_is():
    other = Sidecar(SIDECAR.image, "resources: [v1/nodes]\n")
    assert injected(workload(), sidecar=other)[1] == injected(workload())[1]


def test_only_named_workloads_change():
    others = [
        workload("agent", hostNetwork=True),
        workload("custom") | {"apiVersion": "apps.example.com/v1"},
        workload(kind="Job") | {"apiVersion": "batch/v1"},
    ]
    *unchanged, _, operator = injected(*others, workload(), only=["deployment/operator"])
    assert unchanged == others
    assert pod_of(operator)["initContainers"][0]["name"] == "cachesvc"
    with pytest.raises(ConfigError, match=r"agent: has hostNetwork.*\n.*--only"):
        injected(*others, workload())
    with pytest.raises(ConfigError, match=r"no workload named 'operater'.*did you mean operator"):
        injected(workload(), only=["operator", "operater"])


def test_other_kinds_are_skipped_with_a_note_unless_they_are_named():
    job = workload("migrate", kind="Job") | {"apiVersion": "batch/v1"}
    unlike = {"apiVersion": "example.com/v1", "kind": "Report", "spec": {"template": "containers"}}
    assert injected(job, unlike, workload())[:2] == [job, unlike]
    [note] = notes(job, unlike, workload())
    assert note.startswith("skipped Job/migrate: ")
    with pytest.raises(ConfigError, match=r"has no workload.*skipped Job/migrate.*--only"):
        injected(job)
    assert pod_of(injected(job, only=["migrate"])[1])["initContainers"][0]["name"] == "cachesvc"


def test_stream_that_an_earlier_release_injected_is_upgraded_in_place():
    def upgraded(name):
        manifests = list(
            yaml.safe_load_all(injected_text((Path(__file__).parent / "stored" / name).read_text()))
        )
        # The mesh's container was pointed at the sidecar, and now starts before it.
        mesh = pod_of(manifests[2])["initContainers"][0]
        assert not mesh.pop("env", None) and not mesh.pop("volumeMounts", None)
        return manifests

    assert upgraded("injected-by-1d3aef4.yaml") == upgraded("original.yaml")


def test_lists_are_searched():
    bare = {key: value for key, value in workload("b").items() if key not in ("apiVersion", "kind")}
    inner = {"apiVersion": "apps/v1", "kind": "DeploymentList", "items": [bare]}
    *config_maps, result = injected({"apiVersion": "v1", "kind": "List", "items": [workload("a"), inner]})
    found = [result["items"][0], result["items"][1]["items"][0]]
    assert [each["metadata"]["name"] for each in config_maps] == list(map(config_map_of, found))


@pytest.mark.parametrize(("weight", "earlier"), [({}, "-1"), ({"helm.sh/hook-weight": "5"}, "4")])
def test_config_map_of_a_helm_hook_is_an_earlier_hook(weight, earlier):
    hook = {"helm.sh/hook": "pre-install", "helm.sh/hook-delete-policy": "hook-succeeded"}
    config_map, _ = injected(workload(metadata={"annotations": hook | weight | {"other": "x"}}))
    assert config_map["metadata"]["annotations"] == hook | {"helm.sh/hook-weight": earlier}
