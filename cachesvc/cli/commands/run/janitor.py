"""Ends what `run` started, and removes its folder.

As a program, it does so when its standard input closes: `run` was killed. It needs only the standard library.
"""

import contextlib
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

_GRACE_SECONDS = 10.0
_POLL_SECONDS = 0.02


def kubeconfig_in(folder: Path) -> Path:
    return folder / "kubeconfig"


def clean_up(folder: Path, session: int, command: int, sidecar: int) -> None:
    """A process id is 0 if it has ended. The sidecar goes last, so that the command can release a Lease."""
    _end(lambda: {*filter(_is_running, [command]), *_started_by_command(folder, session)})
    _end(lambda: set(filter(_is_running, [sidecar])))
    shutil.rmtree(folder, ignore_errors=True)


def _end(running: Callable[[], set[int]]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        deadline, told = time.monotonic() + _GRACE_SECONDS, set[int]()
        while (pids := running()) and time.monotonic() < deadline:
            for pid in pids - told:
                with contextlib.suppress(OSError):
                    os.kill(pid, number)
            told |= pids
            time.sleep(_POLL_SECONDS)


def _is_running(pid: int) -> bool:
    if not pid:
        return False
    with contextlib.suppress(ChildProcessError):
        return os.waitpid(pid, os.WNOHANG)[0] == 0
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    # In a container, nothing may be there to reap an orphan.
    with contextlib.suppress(OSError):
        return not Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"Z")
    return True


def _started_by_command(folder: Path, session: int) -> Iterator[int]:
    """Linux only. A daemon, such as ssh-agent, has left the session and is meant to stay."""
    inherited = b"KUBECONFIG=" + bytes(kubeconfig_in(folder))
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            pid = int(process.name)
            if os.getsid(pid) == session and inherited in (process / "environ").read_bytes().split(b"\0"):
                yield pid


if __name__ == "__main__":
    # Each line has the ids of the command and the sidecar.
    last_command, last_sidecar = map(int, ["0 0", *sys.stdin][-1].split())
    clean_up(Path(sys.argv[1]), int(sys.argv[2]), last_command, last_sidecar)
