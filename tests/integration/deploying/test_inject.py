"""`cachesvc inject`, judged by kubectl, kustomize and the apiserver."""

import json
import os
import subprocess

import pytest
import yaml

from tests.inject.manifests import container, injected, injected_text, workload
from tests.integration.deploying.kubelet import MANIFESTS, kubectl
from tests.support.sidecar import CACHESVC, isolated_env

PLAIN_PORT = ("127.0.0.1:17080", "http://127.0.0.1:17080")
DEPLOYMENT = yaml.safe_dump(workload())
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
  twice: {a: 1, a: 2, mode: 1, "mode": 2, "on": 1, on: 2, off: 3, "off": 4}
  escapes: ["it\\'s", "a\\\\'b", 'c\\', d\\'e]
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


@pytest.mark.parametrize(
    "content",
    [
        b"# caf\xe9\n---\x0c\n" + DEPLOYMENT.encode() + b"extra: caf\xe9 # \x92s\n",
        json.dumps(workload() | {"extra": "\U0001f600 \ud83d /"}).replace("/", "\\/").encode(),
    ],
    ids=["windows-1252", "json"],
)
def test_stray_characters_are_read_as_kubectl_reads_them(cluster, tmp_path, content):
    def as_kubectl_reads(content):
        (tmp_path / "read.yaml").write_bytes(content)
        args = ["label", "--local", "-f", tmp_path / "read.yaml", "a=b", "-o", "jsonpath={.extra}"]
        return kubectl(cluster, tmp_path, *args)

    assert "\ufffd" in (before := as_kubectl_reads(content))
    assert as_kubectl_reads(injected_text(content).encode()) == before


def test_component_does_what_inject_does(cluster, tmp_path):
    """For a pod that is like the component's own sidecar: Burstable, with no CPU limit."""
    own = {"env": [{"name": "MINE", "value": "1"}], "volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    burstable = {"resources": {"requests": {"cpu": "10m", "memory": "64Mi"}}}
    bare = {
        "containers": [container(**burstable)],
        "securityContext": {"runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
    }
    full = bare | {
        "initContainers": [container("migrate")],
        "containers": [container(**own, **burstable), container("proxy", **burstable)],
        "volumes": [{"name": "data", "emptyDir": {}}],
    }
    labelled = {"labels": {"cachesvc": "in-cluster"}}
    manifests = [
        selecting(workload("a", "Deployment", labelled, **full)),
        selecting(workload("b", "StatefulSet", labelled, **bare)),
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
        for template in (each["spec"]["template"] for each in found.values()):
            pod, annotations = template["spec"], template["metadata"].get("annotations", {})
            annotations |= {key: set(value.split(",")) - {""} for key, value in annotations.items()}
            for each in (pod, *pod["initContainers"], *pod["containers"]):
                for key in each.keys() & {"env", "volumeMounts", "volumes"}:
                    items = (item for item in each[key] if item.get("value") not in PLAIN_PORT)
                    each[key] = sorted(items, key=lambda item: item["name"])
            for volume in pod["volumes"]:
                volume.get("configMap", {}).pop("name", None)
        return found

    kustomized = yaml.safe_load_all(kubectl(cluster, tmp_path, "kustomize", tmp_path))
    assert comparable(kustomized) == comparable(injected(*manifests, only=["a", "b", "c"]))


@pytest.mark.parametrize(
    ("config", "listen", "note"),
    [
        ("{queues: [], tlsDir: /mine}", "unix:/tmp/admin.sock", "tlsDir has no effect"),
        ("queues: [{name: q, for: v1/pods}]", "127.0.0.1:17080", "a write on the plain port gets 405"),
    ],
)
def test_only_a_config_that_needs_it_gets_a_plain_port(tmp_path, config, listen, note):
    done = run_inject(tmp_path, config, DEPLOYMENT, "--memory", "1Gi")
    assert f"--listen={listen}" in done.stdout and "1024Mi" in done.stdout
    assert [note in line for line in done.stderr.splitlines()] == [True]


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
