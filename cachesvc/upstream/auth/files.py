"""Reads the files that credentials come from. One may be a pipe, as in `--kubeconfig <(…)`."""

import contextlib
import os
import stat
from pathlib import Path

Stamp = tuple[int, int, int] | None

_from_pipes: dict[Path, bytes] = {}


def read(path: Path) -> bytes:
    """A pipe that has nothing more gives what it gave last."""
    if not is_pipe(path):
        return path.read_bytes()
    # Only the first read waits for a writer: there may never be another.
    with os.fdopen(os.open(path, os.O_NONBLOCK if path in _from_pipes else os.O_RDONLY), "rb") as pipe:
        os.set_blocking(pipe.fileno(), True)
        _from_pipes[path] = pipe.read() or _from_pipes.get(path, b"")
    return _from_pipes[path]


def is_pipe(path: Path) -> bool:
    return stat.S_ISFIFO(path.stat().st_mode)


def stamp(path: Path) -> Stamp:
    """Changes when the file does."""
    with contextlib.suppress(OSError, ValueError):
        if not stat.S_ISFIFO((status := path.stat()).st_mode):
            return status.st_ino, status.st_mtime_ns, status.st_size
    return None
