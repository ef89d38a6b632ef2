"""Keeps credentials current as their files rotate and their tokens expire."""

import asyncio
import base64
import hashlib
import json
import logging
import math
import time
from collections.abc import Mapping
from pathlib import Path

from cachesvc import clock
from cachesvc.config.errors import ConfigError
from cachesvc.upstream.auth.credentials import Credentials, load_credentials
from cachesvc.upstream.auth.kubeconfig import KubeContext, select

log = logging.getLogger(__name__)

# A burst of 401s must not run an exec plugin for each.
_RELOAD_INTERVAL = 1.0
_RENEW_EARLY = 10.0
# A replaced token that states no expiry may have been revoked, so it counts as our own only this long.
OPAQUE_TOKEN_GRACE = 600.0
# A pod's token is good for a year and is replaced every 48 minutes, so 11,000 can be good at once.
_MOST_TOKENS = 16_384


class RotatingCredentials:
    def __init__(self, kubeconfig: str | None, context_name: str | None, environ: Mapping[str, str]) -> None:
        """Blocks for the first load. Raises ConfigError."""
        self._kubeconfig = kubeconfig
        self._environ = environ
        self._context = select(kubeconfig, context_name, environ)
        # Fixed at the start, so that an edited kubeconfig cannot move a Lease.
        self.namespace = self._context.namespace
        self.account_folder = self._context.account_folder
        self._stamps = self._context.stamps()
        self.current = load_credentials(self._context, environ)
        # By digest, so that looking one up reveals nothing through its timing.
        self._own_until = {digest(self.current.authorization or ""): math.inf}
        # Likewise for the tokens that the client folder has held, before a restart too.
        self.given_until: dict[bytes, float] = {}
        # For the client folder, which clears it.
        self.reloaded = asyncio.Event()
        self._reloading: asyncio.Task[None] | None = None
        self._next_reload = -math.inf
        self._backoff = clock.Backoff(first=_RELOAD_INTERVAL)
        self._tried_stamps = self._stamps
        self._problem = self._kubeconfig_problem = ""

    def is_own(self, authorization: bytes) -> bool:
        key, now = digest(authorization.decode("latin-1")), time.time()
        return now < self._own_until.get(key, 0) or now < self.given_until.get(key, 0)

    @property
    def files(self) -> tuple[Path, ...]:
        return self._context.files

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_RELOAD_INTERVAL)
            if self._files_changed() or time.time() > self.current.expires - _RENEW_EARLY:
                await self.renew(self.current)

    async def renew(self, failed: Credentials) -> bool:
        """Reloads, unless that has just been done. True if there are now other credentials than `failed`."""
        due = clock.now() >= self._next_reload or self._context.stamps() != self._tried_stamps
        if self._reloading is None and self.current is failed and due:
            self._reloading = asyncio.create_task(self._reload())
        if self._reloading:
            await asyncio.shield(self._reloading)
        return self.current is not failed

    def _files_changed(self) -> bool:
        return self._context.stamps() != self._stamps

    async def _reload(self) -> None:
        stamps = self._tried_stamps = self._context.stamps()
        pause = _RELOAD_INTERVAL
        try:
            context = await asyncio.to_thread(self._select_again)
            fresh = await asyncio.to_thread(load_credentials, context, self._environ)
            if fresh.server != self.current.server:
                raise ConfigError(f"{context.origin} now names another server; restart to use it")
        except ConfigError as error:
            if str(error) != self._problem:
                log.error("keeping the previous credentials: %s", error)
            self._problem, pause = str(error), self._backoff.next_delay()
        else:
            self._backoff.reset()
            self._remember_token(fresh.authorization or "")
            self._context, self._stamps, self.current, self._problem = context, stamps, fresh, ""
            self.reloaded.set()
        finally:
            self._reloading, self._next_reload = None, clock.now() + pause

    def _select_again(self) -> KubeContext:
        """Without the kubeconfig, the plugin or the token file that it named can still renew the token."""
        try:
            # The context stays as first chosen: `kubectl config use-context` must not move the cache.
            context = select(self._kubeconfig, self._context.name, self._environ)
        except ConfigError as error:
            if not self._context.user.keys() & {"exec", "tokenFile", "client-certificate"}:
                raise
            if str(error) != self._kubeconfig_problem:
                log.error("keeping the previous kubeconfig: %s", error)
            self._kubeconfig_problem = str(error)
            return self._context
        self._kubeconfig_problem = ""
        return context

    def _remember_token(self, authorization: str) -> None:
        replaced = self.current.authorization or ""
        expiry = min(jwt_expiry(replaced), self.current.expires)
        self._own_until[digest(replaced)] = expiry if expiry < math.inf else time.time() + OPAQUE_TOKEN_GRACE
        self._own_until[digest(authorization)] = math.inf
        self._own_until = unexpired(self._own_until)


def unexpired(tokens: Mapping[bytes, float]) -> dict[bytes, float]:
    """A client may keep any token for as long as it is good. Past the limit, the first to expire go."""
    now = time.time()
    good = [each for each in tokens.items() if each[1] > now]
    return dict(sorted(good, key=lambda each: each[1])[-_MOST_TOKENS:])


def digest(authorization: str) -> bytes:
    """Clients spell the scheme in any case: the Python client in a pod sends `bearer`."""
    scheme, _, secret = authorization.replace("\t", " ").strip(" ").partition(" ")
    return hashlib.sha256(f"{scheme.lower()} {secret.lstrip(' ')}".encode()).digest()


def jwt_expiry(authorization: str) -> float:
    try:
        return float(json.loads(base64.urlsafe_b64decode(authorization.split(".")[1] + "=="))["exp"])
    except (ValueError, LookupError, TypeError):
        return math.inf
