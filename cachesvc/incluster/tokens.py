"""The tokens that clients were given. They are recorded, since a client holds one across our restart."""

import hashlib
import math
import secrets
import time
from pathlib import Path

import msgspec

from cachesvc.incluster import files
from cachesvc.upstream.auth.credentials import Credentials
from cachesvc.upstream.auth.rotation import OPAQUE_TOKEN_GRACE, digest, jwt_expiry, unexpired


class _Record(msgspec.Struct, frozen=True):
    # For when the sidecar has no token to give.
    random: str = ""
    # Until when each counts, by digest. None for the current one, if it states no expiry.
    given: dict[bytes, float | None] = {}


class GivenTokens:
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
        scheme, _, token = (credentials.authorization or "").partition(" ")
        expiry = min(jwt_expiry(token), credentials.expires)
        # A token that impersonates can do more than the identity that the sidecar lends.
        if scheme.lower() != "bearer" or not token or credentials.impersonation:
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
