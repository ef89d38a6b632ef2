"""`cachesvc run` and `cachesvc suggest`."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.commands import cachesvc
from tests.support.identities import Account
from tests.support.objects import configmap
from tests.support.sidecar import CACHESVC, isolated_env
from tests.support.waiting import wait_until

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc")

# Prints each signal's name, and ends with its input.
ECHO_SIGNALS = """
import os, signal, sys
for number in (signal.SIGINT, signal.SIGUSR1, signal.SIGTERM):
    signal.signal(number, lambda it, _: os.write(1, signal.Signals(it).name.encode() + b"\\n"))
os.write(1, b"ready\\n")
sys.stdin.read()
"""


class Run:
    """In a session of its own, with a temporary folder of its own."""

    def __init__(self, cluster, home, *command):
        self.temporary = home / "tmp"
        self.temporary.mkdir()
        self.process = subprocess.Popen(
            [*CACHESVC, "run", "--kubeconfig", cluster.kubeconfig, "--", *command],
            env=isolated_env(home, TMPDIR=str(self.temporary)),
            start_new_session=True,
            text=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        )

    def line(self):
        return self.process.stdout.readline().strip()

    def assert_nothing_is_left_of(self, processes):
        assert (list(filter(words_of, processes)), list(self.temporary.iterdir())) == ([], [])
        return True


def family_of(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(each for child in children for each in family_of(int(child)))]


def words_of(pid):
    """Empty once it has ended, even if nothing has reaped it."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_text().split("\0")[:-1]
    return []


@pytest.fixture
def start_run(cluster, tmp_path):
    runs = []
    yield lambda *command: runs.append(Run(cluster, tmp_path, *command)) or runs[-1]
    for run in runs:
        run.process.kill()
        run.process.communicate()


def test_command_reads_through_a_sidecar_in_its_own_namespace_and_gets_a_suggestion(
    cluster, api, namespace, tmp_path
):
    api.post(f"/api/v1/namespaces/{namespace}/configmaps", configmap("a")).ok()
    kubeconfig = json.loads(cluster.kubeconfig.read_text())
    kubeconfig["contexts"][0]["context"]["namespace"] = namespace
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    script = """
        test "$1" = "$KUBECONFIG" && env | grep -o '^CACHESVC_[A-Z_]*'
        "$0" get configmap a -o name
        "$0" delete configmap a
        exit 7
    """
    command = ["sh", "-c", script, cluster.binaries / "kubectl", "$(KUBECONFIG)"]
    variables = {"CACHESVC_KUBECONFIG": str(tmp_path / "kubeconfig"), "CACHESVC_RESOURCES": "v1/configmaps"}
    done = cachesvc(tmp_path, "run", "--suggest", tmp_path / "c.yaml", "--", *command, **variables)
    assert (done.returncode, done.stdout) == (7, "CACHESVC_URL\nconfigmap/a\n"), done.stderr
    assert re.search(r"^cachesvc: 1 of 1 reads were hits \(100.0%\)", done.stderr, re.MULTILINE)
    assert f"1 write was refused: DELETE /api/v1/namespaces/{namespace}/configmaps/a;" in done.stderr
    assert "INFO" not in done.stderr
    assert yaml.safe_load((tmp_path / "c.yaml").read_text()) == {
        "allowWrites": True,
        "resources": [{"resource": "v1/configmaps", "namespaces": [namespace]}],
    }


@needs_proc
def test_each_signal_reaches_the_command_once_and_run_dies_as_it_does(start_run):
    run = start_run(sys.executable, "-ISc", ECHO_SIGNALS)
    assert run.line() == "ready"
    processes = family_of(run.process.pid)
    os.killpg(run.process.pid, signal.SIGINT)
    assert run.line() == "SIGINT"
    # A second SIGINT would come before this one.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
        run.process.send_signal(number)
        assert run.line() == number.name
    os.killpg(run.process.pid, signal.SIGHUP)
    assert run.process.wait(60) == -signal.SIGHUP
    run.assert_nothing_is_left_of(processes)
    assert "no request arrived" in run.process.stderr.read()


@needs_proc
@pytest.mark.parametrize("victim", ["run", "serve"])
def test_nothing_is_left_whichever_side_is_killed(start_run, victim):
    run = start_run("sh", "-c", "sleep 300 & echo ready; wait")
    assert run.line() == "ready"
    processes = family_of(run.process.pid)
    [pid] = [pid for pid in processes if victim in words_of(pid)]
    os.kill(pid, signal.SIGKILL)
    assert run.process.wait(60) == {"run": -signal.SIGKILL, "serve": 125}[victim]
    wait_until(lambda: run.assert_nothing_is_left_of(processes))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "name a command"),
        (["--suggest", "/nonexistent/c.yaml", "--", "true"], 2, "--suggest: cannot write"),
        (["--resource", "a/b/c/d", "--", "true"], 2, "is not a resource name"),
        (["--", "no-such-command"], 127, "command not found"),
    ],
)
def test_what_cannot_start_says_why(cluster, tmp_path, arguments, status, message):
    done = cachesvc(tmp_path, "run", *arguments, KUBECONFIG=str(cluster.kubeconfig))
    assert (done.returncode, message in done.stderr) == (status, True), done.stderr


def test_suggestion_keeps_to_rbac_and_to_the_selector_of_the_reads(
    cluster, api, namespace, start_sidecar, tmp_path
):
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    api.post(path, configmap("a", {"app": "web"})).ok()
    user = {"token": Account(api, namespace).token}
    kubeconfig = cluster.write_kubeconfig(tmp_path / "kubeconfig", cluster.url, user)
    sidecar = start_sidecar(kubeconfig=kubeconfig, maxStaleness="1m")
    reads = [f"{path}?labelSelector=app%3Dweb,n%3D{number}" for number in range(2)] + [f"{path}/a"]
    for each in [*reads, "/api/v1/configmaps", "/api/v1/podz"]:
        sidecar.get(each)
    text = cachesvc(tmp_path, "suggest", "--url", sidecar.url).stdout
    entry = {"resource": "v1/configmaps", "namespaces": [namespace], "labelSelector": "app=web"}
    assert yaml.safe_load(text) == {"listen": "127.0.0.1:0", "maxStaleness": "1m", "resources": [entry]}
    assert "# - v1/configmaps in all namespaces: the sidecar may not list and watch it" in text
    assert "# - v1/podz: it is not served" in text
    cure = f"resources: - {{resource: v1/configmaps, namespaces: [{namespace}], labelSelector: app=web}}"
    assert cure in cachesvc(tmp_path, "status", "--url", sidecar.url).stdout
    sidecar.write_config(yaml.safe_load(text))
    wait_until(lambda: all(sidecar.get(each).outcome == "hit" for each in reads))
