"""The folder that a container mounts in place of its service account's."""

import asyncio
import contextlib
import hashlib
import logging
import math
import secrets
import time
from pathlib import Path

import msgspec

from cachesvc.config.errors import ConfigError
from cachesvc.incluster import files
from cachesvc.upstream.auth.credentials import Credentials
from cachesvc.upstream.auth.rotation import (
    OPAQUE_TOKEN_GRACE,
    RotatingCredentials,
    digest,
    jwt_expiry,
    unexpired,
)

log = logging.getLogger(__name__)

_NAMES = ("ca.crt", "namespace", "token")
# In a projected, Secret or ConfigMap volume. Any other folder may hold what is not the clients' business.
_KUBELETS_FILES = "..data"
_RETRY_INTERVAL = 1.0


class ClientFolder:
    def __init__(
        self,
        folder: Path,
        private_folder: Path,
        authority: bytes,
        credentials: RotatingCredentials,
        is_shared: bool,
    ) -> None:
        """Blocks until the files are whole. Raises ConfigError. `is_shared`: all may read the token."""
        self._modes = {"ca.crt": 0o644, "namespace": 0o644, "token": 0o644 if is_shared else 0o600}
        self._folder = folder
        self._authority = authority
        self._credentials = credentials
        with files.blaming("clientDir", folder):
            self._refuse_overlap(private_folder)
            if not folder.is_dir():
                folder.mkdir(parents=True)
                folder.chmod(0o755)  # Whatever the umask: the client may be another user.
        self._tokens = _GivenTokens(private_folder, folder, credentials.current.server)
        self._written: dict[str, bytes] = {}
        self._write(self._contents())

    async def follow(self) -> None:
        problem = ""
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_INTERVAL if problem else None):
                    await self._credentials.reloaded.wait()
            self._credentials.reloaded.clear()
            try:
                await asyncio.to_thread(self._write, self._contents())
                problem = ""
            except ConfigError as error:
                if str(error) != problem:
                    log.error("cannot record or hand out the latest credentials, and will retry: %s", error)
                problem = str(error)

    def _contents(self) -> dict[str, bytes]:
        current = self._credentials.current
        token = self._tokens.give(current)
        # Before any client can have read it.
        self._credentials.given_until = self._tokens.own_until
        contents = (self._authority + current.authority, self._credentials.namespace.encode(), token.encode())
        return dict(zip(_NAMES, contents, strict=True))

    def _write(self, contents: dict[str, bytes]) -> None:
        try:
            self._tokens.save()
        finally:
            # A client needs its new token more than a restart needs the record.
            with files.blaming("clientDir", self._folder):
                for name, content in contents.items():
                    if self._written.get(name) != content:
                        files.replace(self._folder / name, content, self._modes[name])
                        self._written[name] = content
        self._copy_other_files()

    def _copy_other_files(self) -> None:
        """Such as OpenShift's service-ca.crt. The kubelet writes the token anew whenever one changes."""
        if self._credentials.account_folder is None:
            return
        volume = self._credentials.account_folder / _KUBELETS_FILES
        for source in volume.rglob("*"):
            if (name := str(source.relative_to(volume))) in _NAMES:
                continue
            try:
                if source.is_dir():
                    (self._folder / name).mkdir(exist_ok=True)
                    (self._folder / name).chmod(0o755)
                else:
                    files.replace(self._folder / name, source.read_bytes(), self._modes["token"])
            except OSError as error:
                log.warning("cannot give clients %s of the service account's folder: %s", name, error)

    def _refuse_overlap(self, private_folder: Path) -> None:
        folder = self._folder.resolve()
        if private_folder.resolve().is_relative_to(folder):
            raise ConfigError(f"clientDir: {self._folder} holds tlsDir, whose key clients must not see")
        for path in self._credentials.files:
            for each in (path.parent.resolve() / path.name, path.resolve()):
                if each.parent == folder and each.name in _NAMES:
                    raise ConfigError(
                        f"clientDir: the sidecar would overwrite {path}, which is its own credential;"
                        " name an empty folder"
                    )


class _Record(msgspec.Struct, frozen=True):
    # For when the sidecar has no token to give.
    random: str = ""
    # Until when each counts, by digest. None for the current one, if it states no expiry.
    given: dict[bytes, float | None] = {}


class _GivenTokens:
    """The tokens that clients were given. They are recorded, since a client holds one across our restart."""

    def __init__(self, private_folder: Path, client_folder: Path, server: str) -> None:
        """The record is not in the client folder, whose contents others may be able to choose."""
        whose = hashlib.sha256(bytes(client_folder.resolve()) + b"\0" + server.encode()).hexdigest()
        self._path = private_folder / f"cachesvc-tokens-{whose[:16]}.json"
        try:
            with files.blaming("tlsDir", private_folder):
                self._saved = msgspec.json.decode(files.read_own(self._path) or b"{}", type=_Record)
        except ValueError:
            self._saved = _Record()
        self._record = self._saved

    def give(self, credentials: Credentials) -> str:
        """The token for clients to use from now on."""
        random, now = self._record.random, time.time()
        token = credentials.token_for_clients
        expiry = min(jwt_expiry(token), credentials.expires)
        if not token:
            token = random = random or secrets.token_urlsafe(32)
            expiry = math.inf
        former = self._record.given.items()
        until = {each: now + OPAQUE_TOKEN_GRACE if end is None else end for each, end in former}
        current = {digest(f"Bearer {token}"): expiry if expiry < math.inf else None}
        self._record = _Record(random, unexpired(until) | current)
        return token

    @property
    def own_until(self) -> dict[bytes, float]:
        return {each: math.inf if until is None else until for each, until in self._record.given.items()}

    def save(self) -> None:
        if self._record != self._saved:
            with files.blaming("tlsDir", self._path.parent):
                files.replace(self._path, msgspec.json.encode(self._record), 0o600)
            self._saved = self._record
