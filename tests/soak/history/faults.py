"""The faults of a history. Each is a context manager, and lasts while it is entered."""

import contextlib
import http.client
import math
import time

from tests.soak.history.scene import NAMESPACES, secrets_in
from tests.support.hop import informer_watch

KINDS = ("lag", "cut", "refusal", "join", "leave", "restart")
LONGEST_LAG = 0.8
# At a start, a namespace that is refused for long enough is no member. So none is refused twice within this.
_BETWEEN_REFUSALS = 20


class Faults:
    def __init__(self, scene, dice):
        # A namespace for each fault that keeps the sidecar from hearing of its changes.
        self.unreachable = []
        self.restarted_at = -math.inf
        self._scene, self._dice = scene, dice
        self._refused_at = {}

    @contextlib.contextmanager
    def lag(self):
        taps = [self._scene.taps[path] for path in (NAMESPACES, secrets_in(self._choose(True).name).path)]
        seconds = self._dice.uniform(0.3, LONGEST_LAG)
        for tap in taps:
            tap.lag = seconds
        yield
        for tap in taps:
            tap.lag = 0

    @contextlib.contextmanager
    def cut(self):
        """Of a member's watches, and perhaps of its lists too."""
        name = self._choose(True).name
        path = secrets_in(name).path
        self._scene.blocked[path] = self._dice.choice((informer_watch, lambda seen: seen.from_sidecar))
        with self._without_watch(name):
            yield
        self._scene.blocked.pop(path, None)

    @contextlib.contextmanager
    def refusal(self):
        long_ago = time.monotonic() - _BETWEEN_REFUSALS
        tenant = self._choose(True, lambda it: self._refused_at.get(it.name, -math.inf) < long_ago)
        if tenant is None:
            yield
            return
        self._refused_at[tenant.name] = time.monotonic()
        self._scene.operator.revoke(tenant.name)
        with self._without_watch(tenant.name):
            yield
        self._scene.operator.grant(tenant.name)

    @contextlib.contextmanager
    def join(self):
        self._relabel(self._choose(False, _is_known))
        yield

    @contextlib.contextmanager
    def leave(self):
        if sum(each.is_labelled for each in self._scene.tenants) > 2:
            self._relabel(self._choose(True, _is_known))
        yield

    @contextlib.contextmanager
    def restart(self):
        self.restarted_at = math.inf
        self._scene.restart_sidecar()
        self.restarted_at = time.monotonic()
        yield

    def _choose(self, is_labelled, is_fit=lambda _: True):
        found = [each for each in self._scene.tenants if each.is_labelled == is_labelled and is_fit(each)]
        # One draw whatever it finds, so that timing changes no later choice.
        draw = self._dice.random()
        tenant = found[int(draw * len(found))] if found else None
        self._scene.note(f"  in {tenant and tenant.name}")
        return tenant

    @contextlib.contextmanager
    def _without_watch(self, name):
        self._scene.cut(secrets_in(name).path)
        self.unreachable.append(name)
        yield
        self.unreachable.remove(name)

    def _relabel(self, tenant):
        scene, is_own_write = self._scene, self._dice.random() < 0.5
        if tenant is None:
            return
        with scene.lock:
            tenant.is_labelled, tenant.known_since = not tenant.is_labelled, math.inf
        patch = {"metadata": {"labels": {"tenant": scene.tenancy.value if tenant.is_labelled else None}}}
        path = f"{NAMESPACES}/{tenant.name}"
        with contextlib.suppress(OSError, http.client.HTTPException):
            # A namespace is no member until the sidecar is permitted there.
            is_permitted = self._refused_at.get(tenant.name, -math.inf) < time.monotonic() - _BETWEEN_REFUSALS
            if is_own_write and is_permitted and scene.sidecar.patch(path, patch).status == 200:
                scene.note("  through the sidecar")
                with scene.lock:
                    tenant.known_since = min(tenant.known_since, time.monotonic())
                return
        scene.api.patch(path, patch).ok()


def _is_known(tenant):
    """Otherwise a list that shows an earlier label could pass for one that shows the new one."""
    return tenant.known_since < math.inf
