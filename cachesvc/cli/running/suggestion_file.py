"""The file of `--suggest`. It replaces an earlier suggestion, but nothing that someone wrote or edited."""

import os
import zlib
from pathlib import Path

from cachesvc.cli.logs import printable
from cachesvc.config.document import MAX_BYTES
from cachesvc.config.errors import ConfigError


def check(path: Path) -> None:
    """Raises ConfigError unless a suggestion may be written there."""
    if not _is_writable(path):
        raise ConfigError(f"--suggest: cannot write {printable(str(path))}; name a file in a writable folder")
    if has_content(path) and not _is_unedited(path):
        raise ConfigError(
            f"--suggest: {printable(str(path))} exists, and is not a suggestion as it was written;"
            " remove it, or name another file"
        )


def has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def write(path: Path, config: str) -> None:
    """Raises ConfigError or OSError."""
    check(path)
    body = config.encode()
    path.write_bytes(_heading(body) + body)


def _heading(body: bytes) -> bytes:
    return b"# From `cachesvc run --suggest`, which replaces it unless it is edited (%08x).\n" % zlib.crc32(
        body
    )


def _is_writable(path: Path) -> bool:
    try:
        place = path if path.exists() else path.parent
        return not path.is_dir() and path.parent.is_dir() and os.access(place, os.W_OK)
    except OSError:
        return False


def _is_unedited(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.readline(MAX_BYTES) == _heading(file.read(MAX_BYTES))
    except OSError:
        return False
