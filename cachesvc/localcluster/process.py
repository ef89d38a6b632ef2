"""Child processes that never outlive their parent."""

import contextlib
import http.client
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from cachesvc.localcluster.binaries import ClusterError

# Asks Linux to kill the child when its parent dies, even by SIGKILL. preexec_fn is unsafe beside threads.
_DIE_WITH_PARENT = "import ctypes,os,sys; ctypes.CDLL(None).prctl(1, 9); os.execv(sys.argv[1], sys.argv[1:])"
_START_TIMEOUT = 90.0


def free_ports(count: int) -> list[int]:
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


class Process:
    """A program that logs to a file. On Linux it dies with the thread that started it."""

    def __init__(
        self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.log = log
        launcher = [sys.executable, "-ISc", _DIE_WITH_PARENT] if sys.platform == "linux" else []
        with log.open("ab") as output:
            # Its own session keeps Ctrl-C from it, so that the parent chooses the order of stopping.
            self._child = subprocess.Popen(
                [*launcher, *command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                start_new_session=True,
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def log_tail(self) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-15:])

    def wait_until(self, is_ready: Callable[[], bool], *early_errors: type[Exception]) -> None:
        """Raises ClusterError if it ends first, or takes too long."""
        deadline = time.monotonic() + _START_TIMEOUT
        while self.running and time.monotonic() < deadline:
            with contextlib.suppress(OSError, http.client.HTTPException, *early_errors):  # Not listening yet.
                if is_ready():
                    return
            time.sleep(0.1)
        raise self.failure("did not become ready")

    def failure(self, what: str) -> ClusterError:
        return ClusterError(f"The {self.log.stem} process {what}. The end of its log:\n{self.log_tail()}")

    def stop(self, grace: float = 0) -> int:
        """Sends SIGTERM, then SIGKILL after `grace` seconds. Returns the exit status."""
        self._child.terminate()
        try:
            return self._child.wait(grace)
        except subprocess.TimeoutExpired:
            self._child.kill()
            return self._child.wait()
