"""Inputs that come from the cluster."""

import base64
import os
from collections.abc import Callable

from benchmarks.checks import require
from benchmarks.data.dataset import PODS
from benchmarks.sections.memory.trial import Trial
from tests.support.objects import configmap
from tests.support.sidecar import Sidecar
from tests.support.waiting import wait_until
from tests.support.workers import QueueClient

_MB = 1_000_000


def noise(length: int) -> str:
    """Text that compresses only by the quarter that base64 adds."""
    return base64.b64encode(os.urandom(length * 3 // 4)).decode()


def secret(name: str, content: bytes) -> dict:
    return {"metadata": {"name": name}, "data": {"key": base64.b64encode(content).decode()}}


def many_labels(trial: Trial) -> None:
    def labelled(number: int) -> dict:
        labels = {f"label-{key}": os.urandom(8).hex() for key in range(200)}
        # This turns off managedFields, on which the apiserver would spend most of the run.
        return configmap(f"c{number % 1000}", labels, managedFields=[{}])

    _load_and_update(trial, labelled, count=1000, updates=3000)


def long_index_values(trial: Trial) -> None:
    def annotated(number: int) -> dict:
        return configmap(f"c{number % 300}", annotations={"note": os.urandom(10).hex() * 5000})

    _load_and_update(trial, annotated, count=300, updates=600, indexes=["metadata.annotations.note"])


def _load_and_update(
    trial: Trial, make: Callable[[int], dict], count: int, updates: int, **entry: object
) -> None:
    path = trial.path("configmaps")
    trial.create("configmaps", map(make, range(count)))
    trial.start("configmaps", trial.namespace, **entry)
    trial.note_growth("after the load").result()
    with trial.burst():
        trial.in_parallel(lambda n: trial.api.put(f"{path}/c{n % count}", make(n)).ok(), range(updates))
        trial.check(path)
    trial.note_growth("after the updates")


def rewritten_secret(trial: Trial) -> None:
    path = trial.path("secrets")
    trial.create("secrets", [secret("s", b"")])
    trial.start("secrets", trial.namespace)
    with trial.burst():
        watches = [trial.enter_context(each.watch(f"{path}?watch=1")) for each in trial.sidecars]
        versions = [trial.api.put(f"{path}/s", secret("s", os.urandom(_MB))).ok().version for _ in range(60)]
        trial.api.delete(f"{path}/s").ok()
        for watch in watches:
            seen = [int(event["object"]["metadata"]["resourceVersion"]) for event in watch.wait_for(62)]
            require(seen[1:-1] == versions, "A watcher did not get each rewrite, in order.")
            watch.events.clear()
        trial.check(path)
    trial.note_growth("after the rewrites")


def rewritten_configmaps(trial: Trial) -> None:
    namespaces = [f"{trial.namespace}-{letter}" for letter in "abc"]
    paths = [trial.path("configmaps", namespace) for namespace in namespaces]
    for namespace in namespaces:
        trial.create("configmaps", [configmap("c")], namespace)
    trial.start("configmaps", *namespaces)

    def rewrite(path: str) -> None:
        for _ in range(110):
            trial.api.put(f"{path}/c", configmap("c", data={"key": noise(700_000)})).ok()

    with trial.burst():
        trial.in_parallel(rewrite, paths)
        for path in paths:
            trial.check(path)
    trial.note_growth("after the rewrites")


def delete_collection(trial: Trial) -> None:
    path, copies = trial.path("configmaps"), 61
    trial.create("configmaps", [])
    trial.start("configmaps", trial.namespace)
    with trial.burst():
        for sidecar in trial.sidecars:
            items = (configmap(f"c{number}", data={"key": "x" * _MB}) for number in range(copies))
            trial.in_parallel(lambda item: trial.api.post(path, item).ok(), items)
            require(len(sidecar.delete(path).ok().names) == copies, "A delete collection's answer was cut.")
            require(sidecar.get(path).ok().names == [], "A deleted object was still listed.")
        trial.check(path)


def outgrown_tenants(trial: Trial) -> None:
    tenants = [f"{trial.namespace}-{letter}" for letter in "abcde"]
    for tenant in tenants:
        trial.create("configmaps", [], tenant)
    members = {"namespaceSelector": f"trial={trial.namespace}", "allNamespaces": "merge"}
    trial.start_tight(resources=[{"resource": "v1/configmaps", **members}])
    for tenant in tenants:
        path = trial.path("configmaps", tenant)
        items = (configmap(f"c{number}", data={"key": noise(900_000)}) for number in range(40))
        trial.in_parallel(lambda item, path=path: trial.api.post(path, item).ok(), items)
        trial.api.delete(path).ok()

    def shows_no_deleted_object(sidecar: Sidecar) -> bool:
        answer = sidecar.get("/api/v1/configmaps")
        return answer.status == 503 or not answer.ok().names

    for sidecar in trial.sidecars:
        wait_until(lambda it=sidecar: shows_no_deleted_object(it), interval=1)


def unclaimed_deletions(trial: Trial) -> None:
    path, names = trial.path("configmaps"), {f"c{number}" for number in range(200)}
    trial.create("configmaps", [])
    source = {"resource": "v1/configmaps", "namespaces": [trial.namespace]}
    trial.start_tight(queues=[{"name": "maps", "for": source}])

    def come_and_go(name: str) -> None:
        trial.api.post(path, configmap(name, data={"key": noise(900_000)})).ok()
        trial.api.delete(f"{path}/{name}").ok()

    trial.in_parallel(come_and_go, names)
    for sidecar in trial.sidecars:
        queue = QueueClient(sidecar, "maps").wait_for(depth=len(names))
        require(set(queue.finish(len(names))) == names, "A deleted object's key was lost.")


def small_then_large(trial: Trial) -> None:
    small = [secret(f"a{number}", b"small") for number in range(50)]
    trial.create("secrets", [*small, *(secret(f"b{number}", b"x" * 750_000) for number in range(200))])
    trial.start("secrets", trial.namespace)
    trial.check(trial.path("secrets"))


def too_large(trial: Trial) -> None:
    trial.create("secrets", (secret(f"s{number}", os.urandom(_MB)) for number in range(120)))
    trial.start("secrets", trial.namespace)
    trial.check(trial.path("secrets"), budgeted_outcome="oversized")
    trial.note_growth("after the load")


def pods(trial: Trial) -> None:
    trial.start("pods")
    trial.check(PODS)
    trial.note_growth("after the load")
