import json
import shlex

import pytest

from cachesvc.config.errors import ConfigError
from cachesvc.upstream.auth import plugin
from cachesvc.upstream.auth.plugin import run_plugin
from tests.support.pki import as_data

VERSION = "client.authentication.k8s.io/v1"
CLUSTER = {"server": "https://127.0.0.1:1"}


def shell(script, **fields):
    return {"apiVersion": VERSION, "command": "/bin/sh", "args": ["-c", script], **fields}


def printing(**status):
    credential = {"apiVersion": VERSION, "kind": "ExecCredential", "status": status}
    return f"printf %s {shlex.quote(json.dumps(credential))}"


def test_token_and_expiry_are_read():
    script = printing(token="t", expirationTimestamp="1970-01-02T00:00:00Z")
    assert run_plugin(shell(script), CLUSTER, {}) == ({"token": "t"}, 86400)


def test_token_and_certificate_may_come_together_with_no_expiry():
    script = printing(token="t", clientCertificateData="crt", clientKeyData="key")
    user = {"token": "t", "client-certificate-data": as_data("crt"), "client-key-data": as_data("key")}
    assert run_plugin(shell(script), CLUSTER, {}) == (user, None)


def test_credential_may_be_printed_as_yaml():
    script = "printf 'status:\\n  token: t\\n  expirationTimestamp: 1970-01-02T00:00:00Z\\n---\\n'"
    assert run_plugin(shell(script), CLUSTER, {}) == ({"token": "t"}, 86400)


def test_gos_zero_time_means_no_expiry():
    script = printing(token="t", expirationTimestamp="0001-01-01T00:00:00Z")
    assert run_plugin(shell(script), CLUSTER, {}) == ({"token": "t"}, None)


def test_it_is_found_on_the_sidecars_path_whatever_its_own_variables_are():
    env = [{"name": "PATH", "value": "/nonexistent"}, {"name": "EMPTY"}]
    script = f'[ "${{EMPTY-unset}}" = "" ] && {printing(token="t")}'
    assert run_plugin(shell(script, command="sh", env=env), CLUSTER, {"PATH": "/bin"})[0] == {"token": "t"}


def test_its_own_variables_are_laid_over_the_sidecars(tmp_path):
    script = f'echo "$A $B" > {tmp_path}/seen; {printing(token="t")}'
    run_plugin(shell(script, env=[{"name": "B", "value": "own"}]), CLUSTER, {"A": "outer", "B": "outer"})
    assert (tmp_path / "seen").read_text() == "outer own\n"


@pytest.mark.parametrize("provide", [False, True])
def test_it_is_told_of_the_cluster_only_if_it_asks(tmp_path, provide):
    (tmp_path / "ca.crt").write_text("ca")
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    cluster = CLUSTER | {"certificate-authority": str(tmp_path / "ca.crt"), "extensions": [extension]}
    script = f'printf %s "$KUBERNETES_EXEC_INFO" > {tmp_path}/seen; {printing(token="t")}'
    run_plugin(shell(script, provideClusterInfo=provide), cluster, {})

    told = CLUSTER | {"certificate-authority-data": as_data("ca"), "config": {"audience": "a"}}
    spec = {"interactive": False} | ({"cluster": told} if provide else {})
    request = json.loads((tmp_path / "seen").read_text())
    assert request == {"apiVersion": VERSION, "kind": "ExecCredential", "spec": spec}


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (f"{printing(token='s3cret')}; exit 3", "exited with 3"),
        ("read password", "exited with 1"),
        ("echo s3cret", "printed no ExecCredential"),
        ("echo '[\"s3cret\"]'", "printed no ExecCredential"),
        (printing(), "printed no ExecCredential"),
        (printing(clientCertificateData="s3cret"), "printed no ExecCredential"),
        (printing(token="s3cret", expirationTimestamp="soon"), "printed no ExecCredential"),
    ],
    ids=["fails", "prompts", "not-json", "not-an-object", "empty", "no-key", "bad-expiry"],
)
def test_failure_is_an_error_that_leaves_its_output_out(script, cause):
    with pytest.raises(ConfigError, match=cause) as refusal:
        run_plugin(shell(script), CLUSTER, {})
    assert "s3cret" not in str(refusal.value)


def test_missing_plugin_shows_its_install_hint(tmp_path):
    with pytest.raises(ConfigError, match=r"No such file.*Ask your administrator"):
        run_plugin({"command": str(tmp_path / "login"), "installHint": "Ask your administrator"}, CLUSTER, {})


def test_hung_plugin_is_given_up_on(monkeypatch):
    monkeypatch.setattr(plugin, "_TIMEOUT", 0.05)
    with pytest.raises(ConfigError, match="gave no answer"):
        run_plugin(shell("exec sleep 60"), CLUSTER, {})
