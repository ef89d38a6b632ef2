"""Collections to watch, and changes to make in them."""

import random

from tests.support.objects import configmap, custom, pod
from tests.support.parity import url
from tests.support.waiting import wait_until

STREAMING_LIST = {"sendInitialEvents": "true", "resourceVersionMatch": "NotOlderThan"}


class Collection:
    """A resource in one namespace, or a cluster-scoped one. All writes go straight to the apiserver."""

    def __init__(self, api, resource, namespace=None):
        self.api, self.resource, self.namespace = api, resource, namespace
        api_version, _, self._plural = resource.rpartition("/")
        self.root = f"/{'api' if api_version == 'v1' else 'apis'}/{api_version}"
        self.path = self.root + (f"/namespaces/{namespace}" if namespace else "") + f"/{self._plural}"

    def cache_in(self, sidecar, **entry):
        sidecar.add(self.resource, *filter(None, [self.namespace]), **entry)
        return self

    def watch_url(self, **params):
        return url(self.path, watch=1, **params)

    def version(self):
        return self.api.get(self.path).ok().version

    def create(self, name, labels=None, **metadata):
        group, kind = self.resource.partition("/")[0], self._plural[:-1].title()
        makers = {"configmaps": configmap, "pods": pod}
        body = makers[self._plural](name, labels) if group == "v1" else custom(group, name, labels, kind)
        body["metadata"] |= metadata
        return self.api.post(self.path, body).ok().version

    def edit(self, name, **metadata):
        return self.api.patch(f"{self.path}/{name}", {"metadata": metadata}).ok().version

    def delete(self, name):
        self.api.delete(f"{self.path}/{name}").ok()


def churn(collections, seed, steps):
    """Creates, relabels, edits and deletes a few names over and over, some behind a finalizer."""
    dice = random.Random(seed)
    for step in range(steps):
        collection, name = dice.choice(collections), dice.choice("abcd")
        labels = {"app": dice.choice(["web", "db", None]), "n": dice.choice(["1", "5", None])}
        found = collection.api.get(f"{collection.path}/{name}")
        if found.status == 404:
            present = {key: value for key, value in labels.items() if value}
            collection.create(name, present, finalizers=dice.choice([[], ["example.com/hold"]]))
        elif "deletionTimestamp" in found.json["metadata"]:
            collection.edit(name, finalizers=None, labels=labels)
        elif (roll := dice.random()) < 0.25:
            collection.delete(name)
        elif roll < 0.75:
            collection.edit(name, labels=labels)
        else:
            collection.edit(name, annotations={"step": f"{step} é<\n"})


def changes_until(watch, name):
    """All events but bookmarks, up to the first for `name`."""
    wait_until(lambda: watch.ended or name in [each for _, each in watch.summary])
    events = [event for event in watch.events if event["type"] != "BOOKMARK"]
    names = [event["object"]["metadata"].get("name") for event in events]
    assert name in names, events[-1:]
    return events[: names.index(name) + 1]
