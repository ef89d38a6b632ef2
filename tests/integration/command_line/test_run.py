"""`cachesvc run` and `cachesvc suggest`."""

import json
import re
import signal
import subprocess
import sys

import pytest
import yaml

from tests.support.audit import Audit
from tests.support.commands import cachesvc
from tests.support.identities import Account
from tests.support.objects import configmap
from tests.support.runs import Run, family_of, needs_proc
from tests.support.sidecar import CACHESVC, isolated_env
from tests.support.waiting import wait_until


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


def test_run_counts_what_the_audit_log_does_and_kubectl_keeps_its_discovery(
    cluster, api, namespace, tmp_path
):
    api.post(f"/api/v1/namespaces/{namespace}/configmaps", configmap("a")).ok()
    account = Account(api, namespace)
    kubeconfig = cluster.write_kubeconfig(tmp_path / "kubeconfig", cluster.url, {"token": account.token})
    command = [cluster.binaries / "kubectl", "get", "configmaps", "a", "-oname", "-n", namespace]

    def run(*flags):
        audit = Audit(cluster)
        done = cachesvc(tmp_path, "run", "--kubeconfig", kubeconfig, *flags, "--", *command)
        logged = [each for each in audit.requests() if each["user"]["username"] == account.user]
        assert f"and the apiserver got {len(logged)} (" in done.stderr
        return {it["requestURI"].partition("?")[0] for it in logged if it["userAgent"].startswith("kubectl")}

    assert "/apis" in run("--suggest", tmp_path / "c.yaml")
    assert "/apis" not in run("--config", tmp_path / "c.yaml")


def test_second_run_on_a_cluster_takes_another_port(cluster, tmp_path):
    flags = ["run", "--kubeconfig", cluster.kubeconfig, "--"]
    script = 'echo "$CACHESVC_URL" && "$@" printenv CACHESVC_URL'
    done = cachesvc(tmp_path, *flags, "sh", "-c", script, "sh", *CACHESVC, *flags)
    assert len(set(done.stdout.split())) == 2, done.stderr


def test_sidecar_is_found_though_its_log_does_not_name_its_address(cluster, tmp_path):
    flags = ["--kubeconfig", cluster.kubeconfig, "--log-level=warning", "--log-format=json"]
    done = cachesvc(tmp_path, "run", *flags, "--", "printenv", "CACHESVC_URL")
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+\n", done.stdout), done.stderr
    assert "nothing is cached yet" in done.stderr and "serving on" not in done.stderr


def test_sidecar_reads_a_config_from_the_shells_pipe(cluster, tmp_path):
    script = '"$0" -m cachesvc run --kubeconfig "$1" --config <(echo "resources: [v1/nodes]") -- echo ran'
    command = ["bash", "-c", script, sys.executable, cluster.kubeconfig]
    done = subprocess.run(command, env=isolated_env(tmp_path), capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, "ran\n"), done.stderr


def test_run_keeps_its_files_and_the_token_from_other_users_whatever_the_umask(cluster, tmp_path):
    script = 'cd "${KUBECONFIG%/*}" && ls -ld . kubeconfig cachesvc-tls-* "$0/token" && cat kubeconfig'
    flags = [
        "--kubeconfig",
        cluster.kubeconfig,
        "--tls-listen=127.0.0.1:0",
        "--client-dir",
        tmp_path / "client",
    ]
    command = [*CACHESVC, "run", *flags, "--", "sh", "-c", script, tmp_path / "client"]
    env = isolated_env(tmp_path)
    done = subprocess.run(command, env=env, umask=0, capture_output=True, text=True, timeout=120)
    assert [line[4:10] for line in done.stdout.splitlines()[:4]] == ["------"] * 4, done
    assert (tmp_path / "client" / "token").read_text() == cluster.token
    assert "server: http://127.0.0.1" in done.stdout and cluster.token not in done.stdout


@needs_proc
def test_nothing_is_left_when_run_is_killed(cluster, tmp_path):
    with Run(cluster, tmp_path, "sh", "-c", "sleep 300 & echo ready; wait") as run:
        assert run.line() == "ready"
        processes = family_of(run.process.pid)
        run.process.kill()
        assert run.process.wait(60) == -signal.SIGKILL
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
