"""A queue with children, whose parents come and go while others tamper with the children."""

import itertools
import random

from tests.integration.queues import apps
from tests.integration.queues.history import History, reconcile, status_of
from tests.soak import faults
from tests.soak.kinds import Collection
from tests.soak.stage import IDLE_TIMEOUT, TIMEOUT
from tests.support.hop import Hop
from tests.support.objects import crd, install_crd
from tests.support.sidecar import Sidecar
from tests.support.waiting import wait_until
from tests.support.workers import QueueClient

_NAMESPACE, _GROUP = "parents", "parents.example.com"
_PARENTS = Collection(f"{_GROUP}/v1", "Widget", _NAMESPACE)
_CHILDREN = Collection("v1", "ConfigMap", _NAMESPACE)
_QUEUE = {
    "name": "parents",
    "for": {"resource": _PARENTS.resource, "predicate": "generation"},
    "children": [_CHILDREN.resource],
    "lease": f"{_NAMESPACE}/lock",
    # The shortest at which a queue with failing keys counts as idle.
    "maxBackoff": "1s",
}


class Parents:
    """It has its own sidecar and hop, since a storm counts requests and the queue would add its own."""

    def __init__(self, stage, folder, stack):
        self._note, self._counts, self._api = stage.note, stage.counts, stage.api
        self._api.post("/api/v1/namespaces", {"metadata": {"name": _NAMESPACE}}).ok()
        install_crd(self._api, crd(_GROUP))
        self._history = History(0, self._api, _GROUP, _PARENTS.path, _CHILDREN.path)
        # A name that never comes back shows what the queue keeps of a key that is gone.
        self._new_names = (f"passing-{number}" for number in itertools.count())
        self._passing = None
        self._last_claimed = {}

        self._hop = stack.enter_context(Hop(stage.cluster))
        self._faults = faults.Faults(self._hop)
        config = {
            "defaults": {"namespaces": [_NAMESPACE]},
            "queues": [_QUEUE],
            "allowWrites": True,
            "watchIdleTimeout": f"{IDLE_TIMEOUT}s",
        }
        kubeconfig = self._hop.kubeconfig(folder / "parents.kubeconfig")
        self.sidecar = stack.enter_context(Sidecar(folder / "parents", kubeconfig, config)).wait_ready()
        self._queue = QueueClient(self.sidecar, _QUEUE["name"])
        self._codes = stack.enter_context(apps.working(lambda: self._queue, self._reconcile, workers=2))

    def steps(self):
        return [self._change] * 16 + [self._replace_passing] * 2 + [self._fault] * 4 + [self._heal] * 2

    def compare(self):
        """Ends every fault. Others' objects must be untouched, and each parent have just what it wants."""
        history = self._history
        self._faults.heal()
        wait_until(self._has_tried_every_parent, TIMEOUT, interval=0.1)
        self._counts["objects of others left alone"] += len(history.protected)
        for name in list(history.protected):
            history.release(name)
        wait_until(history.has_converged, TIMEOUT, interval=0.1)
        self._counts["parents compared"] += len(history.parents)
        while self._codes:
            code = self._codes.pop()
            assert code in (204, 410, 424), f"done got {code}"
            self._counts[f"claims done with {code}"] += 1
        assert "Traceback" not in self.sidecar.log, "the parents' sidecar logged a traceback"
        self._hop.requests[:] = [seen for seen in self._hop.requests if seen.open]

    def _reconcile(self, claim):
        if not claim["gone"]:
            self._last_claimed[claim["name"]] = status_of(claim["object"])
        return reconcile(claim)

    def _has_tried_every_parent(self):
        """Until then, that an object in a child's place is untouched shows nothing."""
        # A forwarded request that succeeds cuts the informer's wait short.
        self.sidecar.get("/version")
        for name, parent in self._history.parents.items():
            assert self._last_claimed.get(name) == status_of(parent), f"no claim has shown the latest {name}"
        self._wait_for_parents()
        return self.sidecar.get(f"{self._queue.url}/idle").ok()

    def _wait_for_parents(self):
        """A custom resource answers 429 while its storage starts anew."""
        wait_until(lambda: self._api.get(_PARENTS.path).ok())

    def _change(self, dice):
        self._wait_for_parents()
        self._history.random = random.Random(dice.random())
        step = dice.choice(self._history.steps)
        self._note(f"{step.__name__} for {self._history.take(step)}")
        self._counts["changes to parents and children"] += 1

    def _replace_passing(self, _dice):
        self._wait_for_parents()
        parents = self._history.parents
        if self._passing:
            self._api.delete(f"{_PARENTS.path}/{self._passing}").ok()
            del parents[self._passing]
        self._passing = name = next(self._new_names)
        parents[name] = self._history.create(name)
        self._note(f"the parent {name} takes the place of the one before")

    def _fault(self, dice):
        fault, collection = dice.choice(faults.ALL), dice.choice((_PARENTS, _CHILDREN))
        self._note(f"{fault.__name__} for the queue's {collection.plural}")
        fault(self._faults, collection, dice)
        self._counts["faults under the queue"] += 1

    def _heal(self, _dice):
        self._note("the queue's lasting faults end")
        self._faults.heal(wholly=False)
