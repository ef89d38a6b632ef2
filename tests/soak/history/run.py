"""One history: its faults in turn, and the clients that go on meanwhile."""

import contextlib
import http.client
import itertools
import random
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor

from tests.soak.history.faults import KINDS, LONGEST_LAG, Faults
from tests.soak.history.record import CLOCK, Listed, Tick, check
from tests.soak.history.scene import Scene, apply, secrets_in
from tests.soak.merged_mirror import by_key
from tests.soak.merged_watchers import MergedWatcher, all_secrets
from tests.soak.stage import TIMEOUT
from tests.support.mirror import differences
from tests.support.waiting import wait_until

# A fault begins this often, and lasts for two of these.
_STEP = 1.8
# No cache can know of an event that is on its way, and a busy machine holds one up too.
_UNNOTICED = LONGEST_LAG + 3
_MAX_AGE = 1


class History:
    """A seed fixes the faults and their order. How they interleave with the reads varies."""

    def __init__(self, cluster, folder, seed):
        self._cluster, self._folder, self._seed = cluster, folder, seed
        self._is_over = threading.Event()
        self.is_calm = False

    def run(self, faults):
        """Returns how often each thing happened."""
        with contextlib.ExitStack() as stack:
            self._scene = scene = Scene(self._cluster, self._folder, stack)
            self._faults = Faults(scene, random.Random(self._seed))
            self.note, self.counts, self.sidecar = scene.note, scene.counts, scene.sidecar
            self.outside = {each.name for each in scene.tenants}
            watchers = [MergedWatcher(self, slot, "") for slot in range(2)]
            for watcher in watchers:
                stack.callback(watcher.stop)
            try:
                self._play(faults)
                wait_until(lambda: self._agree(watchers), TIMEOUT, interval=0.2)
                for watcher in watchers:
                    watcher.assert_sound()
                assert not any("Traceback" in each.log for each in scene.sidecars), "a sidecar's traceback"
            finally:
                (self._folder / "history.log").write_text("\n".join(scene.steps))
        return self.counts

    @property
    def restarted_at(self):
        return self._faults.restarted_at

    def _play(self, count):
        with ThreadPoolExecutor() as pool:
            clients = [pool.submit(self._repeat, each) for each in (self._tick, self._write, self._list)]
            try:
                self._take_faults(count)
            finally:
                self._is_over.set()
        for client in clients:
            client.result()
        self.is_calm = True

    def _take_faults(self, count):
        dice, lasting = random.Random(f"{self._seed}/kinds"), deque()
        decks = (dice.sample(KINDS, len(KINDS)) for _ in itertools.count())
        for kind in itertools.islice(itertools.chain.from_iterable(decks), count):
            if len(lasting) == 2:
                lasting.popleft().close()
            self.note(kind)
            lasting.append(stack := contextlib.ExitStack())
            stack.enter_context(getattr(self._faults, kind)())
            if self._is_over.wait(_STEP):
                return
        for stack in lasting:
            stack.close()

    def _repeat(self, step):
        dice = random.Random(f"{self._seed}/{step.__name__}")
        try:
            while not self._is_over.wait(dice.uniform(0.1, 0.3)):
                with contextlib.suppress(ConnectionError, http.client.HTTPException):  # It is restarting.
                    step(dice)
        finally:
            self._is_over.set()

    def _tick(self, _):
        for tenant in self._scene.tenants:
            is_unreachable = tenant.name in self._faults.unreachable
            version = apply(self._scene.api, tenant.name, CLOCK, str(time.monotonic())).ok().version
            # Its last event came before the cut, but the sidecar may have read it a moment later.
            is_unreachable = is_unreachable and tenant.name in self._faults.unreachable
            tenant.ticks.append(Tick(version, time.monotonic() + (0.5 if is_unreachable else _UNNOTICED)))

    def _write(self, dice):
        tenant, name = dice.choice([it for it in self._scene.tenants if it.is_labelled]), dice.choice("ab")
        with self._scene.lock:
            tenant.own_writes.pop(name, None)
        if is_delete := dice.random() < 0.3:
            response = self.sidecar.delete(f"{secrets_in(tenant.name).path}/{name}")
        else:
            response = apply(self.sidecar, tenant.name, name, str(dice.random()))
        self.note(f"{'delete' if is_delete else 'apply'} {tenant.name}/{name}: {response.status}")
        assert response.status in (200, 201, 403, 404), response.body
        if response.status < 300:
            with self._scene.lock:
                tenant.own_writes[name] = time.monotonic(), None if is_delete else response.version
            self._list(dice)

    def _list(self, dice):
        headers = {"Cache-Control": f"max-age={_MAX_AGE}"} if dice.random() < 0.2 else {}
        began = time.monotonic()
        response = self.sidecar.get(all_secrets(""), headers)
        self.note(f"a list after {time.monotonic() - began:.2f} s: {response.status} {response.outcome}")
        assert response.status in (200, 503), response.body
        self.counts[f"lists that got {response.status}"] += 1
        if response.status == 200:
            listed = Listed(began, time.monotonic(), int(response.headers["Age"]), response.json["items"])
            # max-age counts from the request, and the answer grows older while it waits for a member.
            assert not headers or listed.age < _MAX_AGE + 1 + listed.ended - began, f"Age is {listed.age}"
            with self._scene.lock:
                for tenant in self._scene.tenants:
                    self.counts.update(f"{each} checked" for each in check(listed, tenant))

    def _agree(self, watchers):
        """With no fault left, the view and each client come to what the apiserver has in the members."""
        if any(watcher.failure for watcher in watchers):
            return True
        paths = [secrets_in(each.name).path for each in self._scene.tenants if each.is_labelled]
        expected = by_key(item for path in paths for item in self._scene.api.get(path).ok().json["items"])
        wrong = differences(by_key(self.sidecar.get(all_secrets("")).ok().json["items"]), expected)
        assert not wrong, f"in the merged view: {wrong}"
        for watcher in watchers:
            assert not (wrong := differences(watcher.objects, expected)), f"for {watcher}: {wrong}"
        return True
