"""What `make test-newest` does before it needs Go."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def build_without_go(tmp_path):
    def build(kubernetes):
        command = [sys.executable, "-m", "tests.support.newest"]
        env = {"PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
        env |= {"NEWEST_KUBERNETES": kubernetes, "NEWEST_ETCD": "3.7.5", "NEWEST_GO": "1.26.8"}
        root = Path(__file__).parent.parent
        return subprocess.run(command, cwd=root, env=env, capture_output=True, text=True, check=False)

    return build


def test_missing_go_is_named(build_without_go):
    done = build_without_go("1.37.3")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "Building Kubernetes 1.37.3 and etcd 3.7.5 needs Go, and PATH has no go.\n"


def test_finished_build_is_reused(build_without_go, tmp_path):
    built = tmp_path / "cachesvc" / "kubernetes-1.37.3-etcd-3.7.5"
    built.mkdir(parents=True)
    done = build_without_go("v1.37.3")
    assert (done.returncode, done.stdout) == (0, f"{built}\n")


def test_version_must_name_one_release(build_without_go):
    done = build_without_go("latest")
    assert (done.returncode, "NEWEST_KUBERNETES=latest is not a release" in done.stderr) == (1, True)
