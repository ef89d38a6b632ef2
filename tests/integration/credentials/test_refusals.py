import subprocess

import pytest

from cachesvc.localcluster.process import free_ports
from tests.support.identities import replace, write_kubeconfig
from tests.support.sidecar import CACHESVC, isolated_env


@pytest.fixture
def refusal(tmp_path):
    def serve(kubeconfig, listen="127.0.0.1:0"):
        command = [*CACHESVC, "serve", "--resource", "v1/pods", "--listen", listen, "--log-level", "debug"]
        env = isolated_env(tmp_path, KUBECONFIG=str(kubeconfig))
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
        assert (done.returncode, done.stdout) == (2, "")
        assert len(done.stderr.splitlines()) == 1
        assert "s3cret" not in done.stderr
        return done.stderr

    return serve


def test_broken_yaml_names_the_file_and_line(refusal, tmp_path):
    kubeconfig = replace(tmp_path / "config", "users:\n- user:\n    token: s3cret: x\n")
    assert f"{kubeconfig} is not valid YAML at line 3" in refusal(kubeconfig)


def test_failing_plugin_is_not_replaced_by_anonymous_access(refusal, tmp_path):
    user = {"exec": {"command": "/bin/sh", "args": ["-c", "echo s3cret; exit 7"]}}
    kubeconfig = write_kubeconfig(tmp_path / "config", {"server": "https://127.0.0.1:1"}, user)
    assert "exec plugin /bin/sh exited with 7" in refusal(kubeconfig)


def test_kubeconfig_that_points_at_the_sidecar_is_refused(refusal, tmp_path):
    [port] = free_ports(1)
    kubeconfig = write_kubeconfig(
        tmp_path / "config", {"server": f"http://localhost:{port}"}, {"token": "s3cret"}
    )
    assert "the sidecar itself" in refusal(kubeconfig, f"127.0.0.1:{port}")
