"""Folders and files that others read while they change, or that others must not have made."""

import contextlib
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cachesvc.config.errors import ConfigError

# A full record of tokens takes 1.1 MB.
_LARGEST_FILE = 4 << 20


@contextlib.contextmanager
def blaming(key: str, folder: Path) -> Iterator[None]:
    """Turns a failure of the file system into a mistake in the setting `key`."""
    try:
        yield
    except OSError as error:
        path = error.filename2 or error.filename or folder
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise ConfigError(f"{key}: cannot use {path}: {cause}") from None


def private_folder(configured: Path | None) -> Path:
    """`tlsDir`, made if need be."""
    if configured:
        with blaming("tlsDir", configured):
            configured.mkdir(0o700, parents=True, exist_ok=True)
        return configured
    try:
        folder = Path(tempfile.gettempdir(), f"cachesvc-tls-{os.geteuid()}")
    except OSError:
        raise ConfigError(
            "tlsDir: there is no writable temporary folder; name a folder for the key"
        ) from None
    with blaming("tlsDir", folder):
        with contextlib.suppress(FileExistsError):
            folder.mkdir(0o700)
        # Its name is easy to guess, and anyone may make things in the temporary folder.
        status = folder.lstat()
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
            raise ConfigError(f"tlsDir: {folder} is not a folder of this user's; remove it, or set tlsDir")
        folder.chmod(0o700)
    return folder


def read_own(path: Path) -> bytes | None:
    """None if there is no such file. One that another user made is never believed."""
    try:
        # Opening a pipe would otherwise wait for a writer.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        return None
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_uid not in (0, os.geteuid()):
            raise ConfigError(f"tlsDir: {path} is not a file of this user's; remove it, or change tlsDir")
        return os.read(descriptor, min(status.st_size, _LARGEST_FILE))
    finally:
        os.close(descriptor)


def replace(path: Path, content: bytes, mode: int) -> None:
    """In one step, so that neither a reader nor a crash finds half of it."""
    try:
        descriptor, draft = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
