"""`cachesvc inject`, judged by kubectl, kustomize and the apiserver."""

import json
import os
import subprocess

import pytest
import yaml

from cachesvc.config.pod import PLAIN_ADDRESS
from tests.inject.manifests import container, injected, injected_text, pod_of, workload
from tests.integration.deploying.kubelet import MANIFESTS, kubectl
from tests.support.sidecar import CACHESVC, isolated_env

# Each of these means one thing to go-yaml and another to some other parser or emitter.
AWKWARD = """\
extra:
  numbers: [0755, 0o17, 0x1F, 0b11, 089, 1e3, 1_000, +1, .5, 1., 12:30, 123456789012345678901234567890]
  words: [on, Off, y, N, ~, Null, =, "on", '0755', "1e3", a:b, é, "\\U0001F600", "\\e"]
  times: [2001-12-14, 2001-12-14T21:59:43Z, 2001-12-14 21:59:43.10 -5]
  tagged: [!!str 1, !!int "2", !!float 3, !!binary aGk=, ! 4, !!null "", !mine on]
  empty: {a: , b: "", c: {}, d: []}
  keys: {on: 1, 010: 2, "<<": 3}
  base: &base {a: 1, b: 1}
  merged: {a: 2, <<: [*base, {b: 3, c: 3}], c: 4}
  twice: {a: 1, a: 2}
  plain: one
    two

    three
  kept: |+
    indented\t
    \x20

  stripped: |2-
      leading
    --- # no separator
  folded: >
    one
    two

      three
    four
  quoted: 'one

    two '' '
  last: |
    no line end"""


def run_inject(folder, config, stdin, *args):
    (folder / "cachesvc.yaml").write_text(config)
    command = [*CACHESVC, "inject", "--config", folder / "cachesvc.yaml", "--image", "team/cachesvc:1", *args]
    return subprocess.run(command, input=stdin, env=isolated_env(folder), capture_output=True, text=True)


def selecting(manifest):
    labels = {"app": manifest["metadata"]["name"]}
    manifest["spec"]["selector"] = {"matchLabels": labels}
    manifest["spec"]["template"]["metadata"] = {"labels": dict(labels)}
    return manifest


def test_kubectl_reads_the_same_values_before_and_after(cluster, tmp_path):
    def as_kubectl_reads(text):
        args = ["label", "--local", "-f", "-", "a=b", "-o", "jsonpath={.extra}"]
        return json.loads(kubectl(cluster, tmp_path, *args, stdin=text))

    text = yaml.safe_dump(workload()) + AWKWARD
    before = as_kubectl_reads(text)
    assert (before["numbers"][0], before["words"][0]) == (0o755, True)
    assert as_kubectl_reads(injected_text(text)) == before


def test_component_does_what_inject_does(cluster, tmp_path):
    own = {"env": [{"name": "MINE", "value": "1"}], "volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    full = {
        "initContainers": [container("migrate")],
        "containers": [container(**own), container("proxy")],
        "volumes": [{"name": "data", "emptyDir": {}}],
    }
    labelled = {"labels": {"cachesvc": "in-cluster"}}
    manifests = [
        selecting(workload("a", "Deployment", labelled, **full)),
        selecting(workload("b", "StatefulSet", labelled)),
        selecting(workload("c", "DaemonSet", labelled, **full)),
        selecting(workload("d", **full)),
    ]
    (tmp_path / "mine.yaml").write_text("---\n".join(map(yaml.safe_dump, manifests)))
    kustomization = {
        "resources": ["mine.yaml"],
        "components": [os.path.relpath(MANIFESTS / "components" / "in-cluster", tmp_path)],
        "images": [{"name": "cachesvc", "newName": "team/cachesvc", "newTag": "1"}],
    }
    (tmp_path / "kustomization.yaml").write_text(json.dumps(kustomization))

    def comparable(manifests):
        """Apart from the ConfigMap's name, orders that mean nothing, and who decides on a plain port."""
        found = {each["metadata"]["name"]: each for each in manifests if each["kind"] != "ConfigMap"}
        for pod in map(pod_of, found.values()):
            for each in (pod, *pod["initContainers"], *pod["containers"]):
                for key in each.keys() & {"env", "volumeMounts", "volumes"}:
                    items = (item for item in each[key] if item["name"] != PLAIN_ADDRESS)
                    each[key] = sorted(items, key=lambda item: item["name"])
            for volume in pod["volumes"]:
                volume.get("configMap", {}).pop("name", None)
        return found

    kustomized = yaml.safe_load_all(kubectl(cluster, tmp_path, "kustomize", tmp_path))
    assert comparable(kustomized) == comparable(injected(*manifests, only=["a", "b", "c"]))


def test_injected_pod_is_admitted_under_the_restricted_standard(api, cluster, namespace, tmp_path):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    api.patch(f"/api/v1/namespaces/{namespace}", {"metadata": {"labels": labels}}).ok()
    restricted = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    manifest = workload(
        securityContext={"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        containers=[container(securityContext=restricted)],
    )
    done = run_inject(tmp_path, "tlsDir: /mine", yaml.safe_dump(manifest))
    assert "tlsDir has no effect" in done.stderr and "every write gets 405" in done.stderr
    _, deployment = yaml.safe_load_all(done.stdout)
    pod = {"metadata": {"name": "operator"}, "spec": pod_of(deployment)}
    admitted = api.post(f"/api/v1/namespaces/{namespace}/pods?dryRun=All", pod).ok().json["spec"]
    assert [each["name"] for each in admitted["initContainers"]] == ["cachesvc"]


@pytest.mark.parametrize(
    ("config", "listen"),
    [("queues: []", "unix:/tmp/admin.sock"), ("queues: [{name: q, for: v1/pods}]", "127.0.0.1:17080")],
)
def test_only_a_config_that_needs_it_gets_a_plain_port(tmp_path, config, listen):
    assert f"--listen={listen}" in run_inject(tmp_path, config, yaml.safe_dump(workload())).stdout


@pytest.mark.parametrize(
    ("config", "stdin", "cause"),
    [
        ("resources: []", yaml.safe_dump(workload()) + "---\n\ta", "standard input: line 12: not valid YAML"),
        ("resourcse: []", yaml.safe_dump(workload()), "cachesvc.yaml: resourcse: unknown key"),
    ],
    ids=["manifests", "config"],
)
def test_bad_input_exits_2_with_the_cause_and_prints_nothing(tmp_path, config, stdin, cause):
    done = run_inject(tmp_path, config, stdin)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
