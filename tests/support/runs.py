"""A `cachesvc run` in the background, and the processes that it has started."""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.sidecar import CACHESVC, isolated_env

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc")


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

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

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
