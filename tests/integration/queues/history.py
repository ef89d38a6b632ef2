"""Parents with ConfigMaps for children, their worker, and what other people do to both."""

import random
import time

from tests.support.objects import configmap, custom
from tests.support.workers import owned_by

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
        patch = {"metadata": {"ownerReferences": self._other_owners()}}
        self._protect(self.api.patch(f"{self.maps}/{child}", patch))

    def replace_child(self, name, child):
        self.edit_parent(name, child)
        self.api.delete(f"{self.maps}/{child}")
        self._protect(self.api.post(self.maps, configmap(child, ownerReferences=self._other_owners())))

    def make_child_by_hand(self, name, _):
        owners = owned_by(self.parents[name])
        self._protect(self.api.post(self.maps, configmap(f"{name}-by-hand", ownerReferences=owners)))

    def release_one(self, *_):
        if self.protected:
            self.release(self.random.choice(sorted(self.protected)))

    def release(self, name):
        found, left = self.api.get(f"{self.maps}/{name}").json, self.protected.pop(name)
        assert found == left, f"{name} is not the queue's, yet went from {left} to {found}"
        self.api.delete(f"{self.maps}/{name}").ok()

    def take(self, step):
        """Returns the name of the child that it drew."""
        name = self.random.choice(PARENTS)
        if (child := f"{name}-{self.random.choice(SUFFIXES)}") in self.protected:
            self.release(child)
        step(name, child)
        return child

    def play_round(self, pause):
        for step in self.random.sample(self.steps, len(self.steps)):
            self.take(step)
            time.sleep(self.random.random() * pause)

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
        wanted = {name: it for each in self.parents.values() for name, it in wanted_by(each).items()}
        assert found == wanted, f"the children are {found}, and should be {wanted}"
        for each in self.api.get(self.widgets).ok().json["items"]:
            assert each.get("status") == status_of(each), f"the status is outdated in {each}"
        return True

    def create(self, name):
        return self.api.post(self.widgets, custom(self.kinds, name, **self._spec())).ok().json

    def _spec(self):
        children, keys = (self.random.sample(SUFFIXES, self.random.randint(1, 3)) for _ in range(2))
        return {"children": children, "keys": keys, "salt": self.random.randrange(10**6)}

    def _other_owners(self):
        """Mostly none, as the apiserver itself refuses a second controller."""
        return self.random.choice([None, None, owned_by(STRANGER)])

    def _protect(self, response):
        if response.status < 300:
            self.protected[response.json["metadata"]["name"]] = response.json
