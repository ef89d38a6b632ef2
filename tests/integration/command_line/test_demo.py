import os
import re
import shlex
import signal
from pathlib import Path

from cachesvc.localcluster.process import Process
from tests.support.client import Client
from tests.support.commands import cachesvc
from tests.support.sidecar import CACHESVC, isolated_env
from tests.support.waiting import wait_until


def test_demo_serves_what_it_says_and_leaves_nothing_behind(cluster, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    env = isolated_env(tmp_path, KUBEBUILDER_ASSETS=str(cluster.binaries), TMPDIR=str(scratch))
    demo = Process([*CACHESVC, "demo", "--listen=127.0.0.1:0"], tmp_path / "demo.log", env)
    try:
        wait_until(lambda: "Ctrl-C" in demo.log.read_text() or not demo.running, timeout=120)
        tour = demo.log.read_text()
        sidecar = Client(re.search(r"serving on (\S+)\.", tour)[1])
        commands = [shlex.split(line) for line in re.findall(r"curl .*", tour)]
        paths = ["/" + command[-1].partition("/")[2] for command in commands]
        pods, widget, by_label, watch, uncached, next_key, done = paths
        assert (sidecar.get(pods).names, sidecar.get(by_label).names) == (
            ["db-3", "web-1", "web-2"],
            ["web-1", "web-2"],
        )
        assert [sidecar.get(path).ok().outcome for path in (pods, widget, uncached)] == [
            "hit",
            "hit",
            "no-informer",
        ]
        with sidecar.watch(watch) as events:
            wait_until(lambda: ("MODIFIED", "ticker") in events.summary)
        claim = sidecar.post(next_key, None).ok().json
        assert claim["object"]["spec"] == {"message": "Hello, world"}
        assert sidecar.post(done.replace("ID", claim["id"]), commands[-1][-2].encode()).status == 204
        assert sidecar.get("/cachesvc/v1/queues").ok().json["items"][0]["delayed"] == 1

        children = Path(f"/proc/{demo.pid}/task/{demo.pid}/children").read_text().split()
        assert len(children) == 3
        os.kill(demo.pid, signal.SIGINT)
        wait_until(lambda: not demo.running)
    finally:
        status = demo.stop(grace=20)
    assert status == 0
    assert [pid for pid in children if Path(f"/proc/{pid}").exists()] == []
    assert list(scratch.iterdir()) == []


def test_demo_names_assets_that_are_missing(tmp_path):
    done = cachesvc(tmp_path, "demo", "--listen=127.0.0.1:0", KUBEBUILDER_ASSETS=str(tmp_path))
    assert (done.returncode, "has no executable etcd" in done.stderr) == (1, True)


MANIFESTS = """
{apiVersion: example.com/v1, kind: Note, metadata: {name: first, namespace: shop}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: notes.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: notes, kind: Note}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
"""
SCRIPT = """
echo "pods: $(kubectl get pods -A -o name)" "host: $KUBERNETES_SERVICE_HOST"
"$@" wait --idle notes --timeout 0s
id=$(curl -s -X POST $CACHESVC_URL/cachesvc/v1/queues/notes/next | grep -oE '[0-9a-f]{16}-1')
curl -s -X POST $CACHESVC_URL/cachesvc/v1/claims/$id/done
"$@" wait --idle notes && exit 7
"""


def test_demo_runs_a_command_on_the_given_manifests_and_exits_as_it_does(cluster, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    (manifests := tmp_path / "manifests.yaml").write_text(MANIFESTS)
    (config := tmp_path / "config.yaml").write_text("queues: [{name: notes, for: example.com/v1/notes}]")
    env = {"KUBEBUILDER_ASSETS": str(cluster.binaries), "TMPDIR": str(scratch)}
    command = ["sh", "-c", SCRIPT, "sh", *CACHESVC]
    env["KUBERNETES_SERVICE_HOST"] = "127.0.0.1"
    done = cachesvc(tmp_path, "demo", "--config", config, "--apply", manifests, "--", *command, **env)
    assert (done.returncode, done.stdout) == (7, "pods:  host: \n"), done.stderr
    assert "the queue notes is not idle: keys waiting: 1, claimed: 0" in done.stderr
    assert list(scratch.iterdir()) == []


def test_demo_names_a_missing_manifest_before_it_starts_anything(tmp_path):
    done = cachesvc(tmp_path, "demo", "--apply", "crd.yaml", "--", "true")
    assert (done.returncode, done.stderr) == (2, "cachesvc: --apply: 'crd.yaml' is not a file\n")
