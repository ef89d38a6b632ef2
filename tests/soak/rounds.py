"""Each round takes random steps, ends every fault, and compares all that clients see with the apiserver."""

import contextlib
import random
import time
import uuid
from collections import Counter

from tests.soak import faults, usage
from tests.soak.watchers import Watcher
from tests.soak.writes import SELECTORS, Collection, Writer
from tests.support.client import Client
from tests.support.hop import Hop
from tests.support.mirror import by_name, differences
from tests.support.objects import crd, install_crd
from tests.support.sidecar import Sidecar
from tests.support.waiting import wait_until

_STEPS = 80
_WATCHERS = 8
_RESTART_EVERY = 12
# Longer than two of the sidecar's longest retry delays.
_PATIENCE = 90


class Soak:
    """A seed fixes every step and its order. How the steps interleave with the sidecar's work varies."""

    def __init__(self, cluster, folder, seed, may_restart):
        self.round = 0
        self.counts = Counter()
        self._cluster, self._folder, self._seed, self._may_restart = cluster, folder, seed, may_restart
        self._api = Client.admin_of(cluster)
        self._watchers = {}

    def run(self, rounds, duration=None):
        with contextlib.ExitStack() as stack:
            self._set_up(stack)
            began, samples = time.monotonic(), []
            print(usage.HEADING)
            while self.round < rounds if rounds else time.monotonic() - began < duration:
                self.round += 1
                self._play(random.Random(f"{self._seed}/{self.round}"))
                samples.append(usage.measure(self._sidecar))
                print(usage.row(self.round, time.monotonic() - began, samples[-1]))
            self.counts["relists"] = int(self._relists())
            print(", ".join(f"{count} {name}" for name, count in sorted(self.counts.items())))
            usage.assert_flat(samples)
            print("No difference from the apiserver, and no growth.")

    def _set_up(self, stack):
        name = f"soak-{uuid.uuid4().hex[:8]}"
        group = f"{name}.example.com"
        self._api.post("/api/v1/namespaces", {"metadata": {"name": name}}).ok()
        install_crd(self._api, crd(group))
        # The first loads by streaming list, and the second by pages.
        self._collections = [
            Collection("v1", "ConfigMap", name, "data"),
            Collection(f"{group}/v1", "Widget", name, "spec"),
        ]
        config = {
            "resources": [{"resource": each.resource, "namespaces": [name]} for each in self._collections],
            "allowWrites": True,
            "watchIdleTimeout": "3s",
        }
        self._steps = stack.enter_context((self._folder / "steps.log").open("w", buffering=1))
        self._hop = stack.enter_context(Hop(self._cluster))
        kubeconfig = self._hop.kubeconfig(self._folder / "hop.kubeconfig")
        self._sidecar = stack.enter_context(Sidecar(self._folder, kubeconfig, config)).wait_ready()
        self._faults = faults.Faults(self._hop)
        self._writer = Writer(self._api, self._sidecar, self.counts)
        stack.callback(lambda: [watcher.stop() for watcher in self._watchers.values()])

    def _play(self, dice):
        relists = self._relists()
        self._writer.journal.clear()
        for slot in range(_WATCHERS):
            if slot in self._watchers:
                self._watchers[slot].begin_round()
            else:
                self._replace_watcher(dice, slot)
        for step in range(_STEPS):
            if self._may_restart and self.round % _RESTART_EVERY == 0 and step == _STEPS // 2:
                self._restart_apiserver()
            self._step(dice)
            time.sleep(dice.uniform(0, 0.08))
        self._faults.heal()
        for collection in self._collections:
            self._compare(collection)
        if self._relists() == relists:
            for watcher in self._watchers.values():
                self.counts["events checked one by one"] += watcher.assert_saw(self._writer.journal)
        assert "Traceback" not in self._sidecar.log, "the sidecar logged a traceback"
        self._hop.requests[:] = [seen for seen in list(self._hop.requests) if seen.open]

    def _step(self, dice):
        match dice.choices(("write", "fault", "heal", "watcher", "hang up"), (76, 6, 7, 5, 6))[0]:
            case "write":
                write = self._writer.plan(dice, self._collections)
                self._note(write)
                self._writer.perform(write)
            case "fault":
                fault, collection = dice.choice(faults.ALL), dice.choice(self._collections)
                self._note(f"{fault.__name__} for {collection.kind}")
                fault(self._faults, collection.path, dice)
                self.counts["faults"] += 1
            case "heal":
                self._note("heal")
                self._faults.heal(wholly=False)
            case "watcher":
                self._replace_watcher(dice, dice.randrange(_WATCHERS))
            case "hang up":
                watcher = self._watchers[dice.randrange(_WATCHERS)]
                self._note(f"{watcher} hangs up")
                watcher.hang_up()

    def _replace_watcher(self, dice, slot):
        if slot in self._watchers:
            self._watchers[slot].stop()
        self._watchers[slot] = watcher = Watcher(
            self._sidecar,
            dice.choice(self._collections),
            dice.choice(SELECTORS),
            streams=dice.random() < 0.5,
            timeout=dice.choice((0, 0, 2, 5)),
        )
        self._note(f"{watcher} starts")
        self.counts["watchers"] += 1

    def _restart_apiserver(self):
        self._note("the apiserver restarts")
        self._cluster.stop_apiserver()
        self._cluster.start_apiserver()
        for collection in self._collections:
            wait_until(lambda path=collection.path: self._api.get(path).ok())
        self.counts["apiserver restarts"] += 1

    def _compare(self, collection):
        # No fault is left, so this write reaches every watcher, after all that came before it.
        self._writer.mark_end(collection, self.round)
        expected = {s: by_name(self._api.get(collection.url(s)).ok().json["items"]) for s in SELECTORS}
        watchers = [watcher for watcher in self._watchers.values() if watcher.collection == collection]

        def all_agree():
            # A forwarded request that succeeds cuts the informer's wait short.
            self._sidecar.get("/version")
            assert all(each["state"] == "synced" for each in self._sidecar.informers()), "not all are synced"
            for selector, objects in expected.items():
                cached = self._sidecar.get(collection.url(selector), {"Cache-Control": "only-if-cached"}).ok()
                wrong = differences(by_name(cached.json["items"]), objects)
                assert not wrong, f"in the cache's {collection.url(selector)}: {wrong}"
            for watcher in watchers:
                wrong = differences(watcher.objects, expected[watcher.selector])
                assert watcher.failure or not wrong, f"for {watcher}: {wrong}"
            return True

        wait_until(all_agree, _PATIENCE, interval=0.2)
        for watcher in watchers:
            watcher.assert_sound()

    def _relists(self):
        return self._sidecar.metric("cachesvc_informer_relists_total")

    def _note(self, step):
        print(time.strftime("%H:%M:%S"), f"round {self.round}: {step}", file=self._steps)
