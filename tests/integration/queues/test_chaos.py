"""A small controller behind lag and cuts, whose workers and sidecars die at random."""

import http.client
import os
import random
import signal
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

from tests.support.hop import informer_watch
from tests.support.objects import configmap, custom
from tests.support.waiting import wait_until
from tests.support.workers import QueueClient, owned_by

EDITED = [f"edited-{number}" for number in range(8)]
# Only the controller writes to these, so any conflict would come from a write of its own.
UNEDITED = [f"unedited-{number}" for number in range(4)]
STEPS = 3


class WorkerDiedError(Exception):
    pass


class Controller:
    """Copies a Widget's size into its ConfigMap, then counts its status up to STEPS, one write to a claim."""

    def __init__(self, widgets, maps):
        self.queue = None
        self.stopped = threading.Event()
        self.death_rate = 0.04
        self.seen = Counter()
        self.mistakes = []
        self._widgets, self._maps = widgets, maps
        self._written = defaultdict(int)

    def work(self, seed):
        rng = random.Random(seed)
        while not self.stopped.is_set():
            queue = self.queue
            try:
                if (response := queue.ask("200ms")).status == 200:
                    failure = self._reconcile(queue, response.json, rng)
                    queue.done(response.json, **({"error": str(failure)} if failure else {}))
            except WorkerDiedError:
                self.seen["deaths"] += 1
            except (OSError, http.client.HTTPException):
                self.stopped.wait(0.05)

    def _reconcile(self, queue, claim, rng):
        parent, name = claim["object"], claim["name"]
        if claim["gone"] or int(parent["metadata"]["resourceVersion"]) < self._written[name]:
            self.mistakes.append(("stale or gone", claim))

        def write(method, path, body):
            if rng.random() < self.death_rate:
                raise WorkerDiedError
            return queue.sidecar.request(method, path, body, {"Cachesvc-Claim": claim["id"]})

        size = parent["spec"]["size"]
        wanted = configmap(name, data={"size": str(size)}, ownerReferences=owned_by(parent))
        child = queue.sidecar.get(f"{self._maps}/{name}")
        if child.status == 404:
            child = write("POST", self._maps, wanted)
        elif child.status == 200 and child.json["data"] != wanted["data"]:
            child = write("PUT", f"{self._maps}/{name}", wanted)
        if child.status >= 300:
            return child.status
        status = parent.get("status", {})
        if (step := status["step"] if status.get("size") == size else 0) == STEPS:
            return None
        update = write(
            "PUT", f"{self._widgets}/{name}/status", parent | {"status": {"size": size, "step": step + 1}}
        )
        if update.status == 409 and name in UNEDITED:
            self.mistakes.append(("conflict", claim))
        if update.status != 200:
            return update.status
        self._written[name] = max(self._written[name], update.version)
        # Come back at once, ahead of the lagging event, which the predicate would drop anyway.
        queue.done(claim, requeueAfter="0s")
        return None


def test_every_parent_converges(api, hop, start_behind_hop, here, kinds, widgets, maps):
    rng, sizes = random.Random(13), dict.fromkeys(EDITED + UNEDITED, 0)
    for name in sizes:
        api.post(widgets, custom(kinds, name, size=0)).ok()
    hop.on(informer_watch, lag=0.15)
    hop.on(
        lambda seen: seen.method == "PUT" and random.Random(len(hop.requests)).random() < 0.05,
        lose_response=True,
    )
    spec = {"name": "q", "for": here("widgets", predicate="generation"), "owns": [here("configmaps")]}
    spec |= {"claimTimeout": "700ms", "maxBackoff": "200ms", "resync": "never"}
    controller = Controller(widgets, maps)

    def disturb():
        name, dice = rng.choice(EDITED), rng.random()
        if dice < 0.6:
            sizes[name] += 1
            api.patch(f"{widgets}/{name}", {"spec": {"size": sizes[name]}}).ok()
        elif dice < 0.95:
            api.delete(f"{maps}/{rng.choice(list(sizes))}")
        else:
            hop.cut()

    def has_converged():
        statuses = {each["metadata"]["name"]: each.get("status") for each in api.get(widgets).json["items"]}
        children = {each["metadata"]["name"]: each["data"]["size"] for each in api.get(maps).json["items"]}
        assert statuses == {name: {"size": size, "step": STEPS} for name, size in sizes.items()}
        assert children == {name: str(size) for name, size in sizes.items()}
        return True

    controller.queue = QueueClient(start_behind_hop(queues=[spec], allowWrites=True), "q")
    with ThreadPoolExecutor(4) as pool:
        workers = [pool.submit(controller.work, seed) for seed in range(4)]
        try:
            # A restart enqueues everything and would hide a lost trigger, so most come after the last.
            for disturbances in (rng.randrange(5, 20), rng.randrange(5, 20), 60):
                for _ in range(disturbances):
                    disturb()
                    time.sleep(rng.random() / 20)
                if disturbances < 60:
                    os.kill(controller.queue.sidecar.process.pid, signal.SIGKILL)
                    controller.queue = QueueClient(start_behind_hop(queues=[spec], allowWrites=True), "q")
            wait_until(has_converged, timeout=90, interval=0.1)
        finally:
            controller.stopped.set()
    assert [worker.exception() for worker in workers] == [None] * 4
    assert controller.mistakes == []
    assert controller.seen["deaths"] > 0
