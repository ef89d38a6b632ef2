"""A seeded history of other people's changes, under watch lag, handovers, and sidecars killed inside `done`.

Whatever is not a parent's own child stays as it was, and in the end each parent has exactly what it wants.
"""

import contextlib
import os
import random
import signal
import time

import pytest

from tests.integration.queues import apps
from tests.support.hop import informer_watch
from tests.support.objects import configmap, custom
from tests.support.waiting import wait_until
from tests.support.workers import QueueClient, owned_by

IS_LONG = os.environ.get("HYPOTHESIS_PROFILE") == "fuzz"
SEEDS, ROUNDS, LAG, PAUSE = (range(3), 8, 2.0, 0.3) if IS_LONG else ([0], 2, 0.15, 0.02)
PARENTS, SUFFIXES = ["a", "b", "c"], ["x", "y", "z"]
STRANGER = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "stranger", "uid": "1"}}


def wanted_by(parent):
    metadata, spec = parent["metadata"], parent["spec"]
    data = dict.fromkeys(spec["keys"], metadata["uid"]) | {"generation": str(metadata["generation"])}
    return {f"{metadata['name']}-{suffix}": data for suffix in spec["children"]}


def status_of(parent):
    return {name: parent["metadata"][name] for name in ("uid", "generation")}


def reconcile(claim):
    if claim["gone"]:
        return {}
    children = [configmap(name, data=data) for name, data in wanted_by(claim["object"]).items()]
    return {"children": children, "status": status_of(claim["object"])}


class History:
    def __init__(self, seed, api, kinds, widgets, maps):
        self.random, self.api, self.kinds, self.widgets, self.maps = (
            random.Random(seed),
            api,
            kinds,
            widgets,
            maps,
        )
        # By name, as they must stay.
        self.protected = {}
        self.parents = {name: self.create(name) for name in PARENTS}
        self.steps = [
            *(self.edit_parent, self.edit_parent, self.recreate_parent, self.edit_child, self.delete_child),
            *(self.orphan_child, self.replace_child, self.make_child_by_hand, self.release_one),
        ]

    def edit_parent(self, name, _):
        self.parents[name] = self.api.patch(f"{self.widgets}/{name}", {"spec": self._spec()}).ok().json

    def recreate_parent(self, name, _):
        self.api.delete(f"{self.widgets}/{name}").ok()
        self.parents[name] = self.create(name)

    def edit_child(self, _, child):
        self.api.patch(f"{self.maps}/{child}", {"data": {"generation": self.random.choice([None, "edited"])}})

    def delete_child(self, _, child):
        self.api.delete(f"{self.maps}/{child}")

    def orphan_child(self, name, child):
        self.edit_parent(name, child)  # Its claim then comes while the cache still shows the child as ours.
        owners = self.random.choice([None, owned_by(STRANGER)])
        self._protect(self.api.patch(f"{self.maps}/{child}", {"metadata": {"ownerReferences": owners}}))

    def replace_child(self, name, child):
        self.edit_parent(name, child)
        self.api.delete(f"{self.maps}/{child}")
        self._protect(self.api.post(self.maps, configmap(child, ownerReferences=owned_by(STRANGER))))

    def make_child_by_hand(self, name, _):
        owners = owned_by(self.parents[name])
        self._protect(self.api.post(self.maps, configmap(f"{name}-by-hand", ownerReferences=owners)))

    def release_one(self, *_):
        if self.protected:
            self.release(self.random.choice(sorted(self.protected)))

    def release(self, name):
        assert self.api.get(f"{self.maps}/{name}").json == self.protected.pop(name)
        self.api.delete(f"{self.maps}/{name}").ok()

    def play_round(self):
        for step in self.random.sample(self.steps, len(self.steps)):
            name = self.random.choice(PARENTS)
            if (child := f"{name}-{self.random.choice(SUFFIXES)}") in self.protected:
                self.release(child)
            step(name, child)
            time.sleep(self.random.random() * PAUSE)

    def has_converged(self):
        """It collects the children of former parents, as the garbage collector would."""
        uids = [each["metadata"]["uid"] for each in self.parents.values()]
        found = {}
        for each in self.api.get(self.maps).ok().json["items"]:
            metadata = each["metadata"]
            if metadata["ownerReferences"][0]["uid"] not in uids:
                self.api.delete(
                    f"{self.maps}/{metadata['name']}", {"preconditions": {"uid": metadata["uid"]}}
                )
            found[metadata["name"]] = each.get("data")
        assert found == {name: it for each in self.parents.values() for name, it in wanted_by(each).items()}
        return all(each.get("status") == status_of(each) for each in self.api.get(self.widgets).json["items"])

    def create(self, name):
        return self.api.post(self.widgets, custom(self.kinds, name, **self._spec())).ok().json

    def _spec(self):
        children, keys = (self.random.sample(SUFFIXES, self.random.randint(1, 3)) for _ in range(2))
        return {"children": children, "keys": keys, "salt": self.random.randrange(10**6)}

    def _protect(self, response):
        if response.status < 300:
            self.protected[response.json["metadata"]["name"]] = response.json


@pytest.mark.parametrize("seed", SEEDS)
def test_only_a_parents_own_children_are_touched_and_all_converges(
    seed, api, hop, start_behind_hop, here, kinds, namespace, widgets, maps
):
    def start():
        return QueueClient(start_behind_hop(queues=[spec], allowWrites=True, wait=False), "q")

    def is_write(seen):
        return seen.method in ("PATCH", "DELETE") and seen.path.startswith(maps)

    def stop_inside_done(kills):
        """A write is with the apiserver or on its way there."""
        slow = hop.on(is_write, **{history.random.choice(["delay", "response_delay"]): 0.2})
        hop.requests[:] = [seen for seen in hop.requests if seen.open and not is_write(seen)]
        history.parents["new"] = history.create("new")
        wait_until(lambda: any(map(is_write, hop.requests)))
        leader = replicas.pop(0).sidecar
        if kills:
            os.kill(leader.process.pid, signal.SIGKILL)
        leader.stop()
        hop.rules.remove(slow)
        api.delete(f"{widgets}/{history.parents.pop('new')['metadata']['name']}").ok()
        if kills:  # In place of the 15 s that the Lease would take to run out.
            api.patch(lease, {"spec": {"holderIdentity": ""}}).ok()

    lease = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/lock"
    spec = {"name": "q", "for": here("widgets"), "children": [here("configmaps")], "maxBackoff": "500ms"}
    spec["lease"] = f"{namespace}/lock"
    hop.on(informer_watch, lag=LAG)
    replicas = [start(), start()]
    with contextlib.ExitStack() as stack:
        watches = [
            stack.enter_context(api.watch(f"{path}?watch=1&resourceVersion=0")) for path in (widgets, maps)
        ]
        history = History(seed, api, kinds, widgets, maps)
        codes = stack.enter_context(apps.working(lambda: replicas[0], reconcile))
        wait_until(history.has_converged)
        for number in range(ROUNDS):
            history.play_round()
            stop_inside_done(kills=number % 2)
            replicas += [start()] * (number < ROUNDS - 1)
        history.play_round()
        claimed = len(codes)
        wait_until(lambda: len(codes) >= claimed + len(PARENTS))
        for name in list(history.protected):
            history.release(name)
        wait_until(history.has_converged, timeout=60)
        assert not any(watch.ended for watch in watches)
    assert set(codes) <= {204, 410, 424}

    parents, children = ([event["object"] for event in watch.events] for watch in watches)
    assert all(each["status"]["uid"] == each["metadata"]["uid"] for each in parents if "status" in each)
    # No child passes from one parent to its namesake.
    owners = {
        (each["metadata"]["uid"], owner["uid"])
        for each in children
        for owner in each["metadata"].get("ownerReferences", ())
        if owner["kind"] == "Widget"
    }
    assert len(owners) == len(dict(owners))
