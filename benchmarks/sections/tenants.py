"""Merged views of three resources in 1,000 namespaces, beside 100 namespaces and beside one informer.

A member is one resource in one namespace. Two of the resources stay empty.
"""

import contextlib
import itertools
import statistics
import time
from collections.abc import Iterator

from benchmarks.checks import objects_in, require, same_answer
from benchmarks.data.dataset import PODS_PER_NAMESPACE, Read
from benchmarks.data.tenants import GROUP, PLANS, PLANS_EACH, plan_path, seed_namespaces, seed_plans
from benchmarks.report import Figure, Row, progress, ratios
from benchmarks.rounds import interleave
from benchmarks.sections.events import BUSY_INTERVAL, BUSY_WRITES
from benchmarks.stage import Stage, cached, cpu_seconds, resident_memory
from cachesvc.config.schema import Config
from tests.support.objects import crd, install_crd
from tests.support.sidecar import Sidecar
from tests.support.waiting import wait_until

PODS_NEEDED = 2 * PODS_PER_NAMESPACE
_MANY, _FEW = 1000, 100
_RESOURCES = {
    f"{GROUP}/v1/plans": PLANS,
    "v1/configmaps": "/api/v1/configmaps",
    "v1/secrets": "/api/v1/secrets",
}
# "The same" allows this much for noise. Work that grew with the namespaces would show as 10.
_FLAT = 1.25
_SECONDS = 1
# Quiet watches are reopened in one burst in this many seconds, so a shorter sample is chance.
_IDLE_TIMEOUT = Config().watch_idle_timeout
_PATIENCE = 300
# The sidecar returns free pages each 10 s.
_UNTIL_TRIMMED = 11


def run(stage: Stage) -> Iterator[Row]:
    names = [f"member-{number}" for number in range(_MANY)]
    labels = {
        name: {_label(size): "" for size in (_MANY, _FEW) if number < size}
        for number, name in enumerate(names)
    }
    seed_namespaces(stage, labels)
    install_crd(stage.api, crd(GROUP, "Plan"))
    with _merging(stage, _FEW, shares=True) as few, _merging(stage, _MANY, shares=True) as many:
        yield _memory(few, many, "that shares a cluster-wide informer", at_most=10)
    with _merging(stage, _FEW) as few, _merging(stage, _MANY) as many:
        yield _memory(few, many, "with an informer of its own", at_most=100)
        progress(f"Seeding {_MANY * PLANS_EACH:,} objects")
        seed_plans(stage, names)
        wait_until(lambda: len(many.get(PLANS).ok().names) == _MANY * PLANS_EACH, _PATIENCE, interval=0.5)
        yield from _lists(stage, many, names)
        sidecars = {_MANY: many, _FEW: few}
        yield _event(stage, sidecars, names[:_FEW])
        yield _new_tenant(stage, sidecars)


def _label(size: int) -> str:
    return f"among-{size}"


@contextlib.contextmanager
def _merging(stage: Stage, size: int, shares: bool = False) -> Iterator[Sidecar]:
    progress(f"Syncing {size:,} namespaces{' from cluster-wide informers' if shares else ''}")
    merged = {"namespaceSelector": _label(size), "allNamespaces": "merge"}
    entries = [{"resource": each} | merged for each in _RESOURCES]
    entries += [{"resource": each} for each in _RESOURCES if shares]
    config = {"resources": entries}
    with Sidecar(stage.cluster.folder / f"tenants-{size}", stage.cluster.kubeconfig, config) as sidecar:
        sidecar.wait_ready(_PATIENCE)

        def has_every_member() -> bool:
            answers = [sidecar.get(path).ok() for path in _RESOURCES.values()]
            require(all(each.outcome == "hit" for each in answers), "A merged LIST was not a hit.")
            return not any("Warning" in each.headers for each in answers)

        wait_until(has_every_member, _PATIENCE, interval=0.5)
        yield sidecar


def _memory(few: Sidecar, many: Sidecar, kind: str, at_most: int) -> Row:
    time.sleep(_UNTIL_TRIMMED)
    used = {size: resident_memory(each.process.pid) for size, each in ((_MANY, many), (_FEW, few))}
    # Only now, since the answer takes memory too.
    for size, sidecar in ((_MANY, many), (_FEW, few)):
        members = [each for each in sidecar.informers() if each["namespace"]]
        require(len(members) == size * len(_RESOURCES), f"{size:,} namespaces gave {len(members):,} members.")
    each = (used[_MANY] - used[_FEW]) / 1024 / (_MANY - _FEW) / len(_RESOURCES)
    return Row(
        f"An empty member {kind}",
        "MiB resident",
        {f"{size:,} namespaces": [total / 2**20] for size, total in used.items()},
        Figure("KiB for each further member", [each], at_most=at_most),
        f"One round. A namespace is {len(_RESOURCES)} members.",
    )


def _lists(stage: Stage, merged: Sidecar, names: list[str]) -> Iterator[Row]:
    cases = {
        f"all {_MANY * PLANS_EACH:,} objects": [Read(PLANS, '"items"')],
        f"{PLANS_EACH} objects by label": [
            Read(f"{PLANS}?labelSelector=owner%3D{name}", f'"{name}"') for name in names
        ],
    }
    with stage.sidecar(f"{GROUP}/v1/plans") as single:
        sidecars = {f"merged from {_MANY:,} namespaces": merged, "one informer": single}
        for title, reads in cases.items():

            def cost(sidecar: Sidecar, reads: list[Read] = reads) -> float:
                before = cpu_seconds(sidecar.process.pid)
                rate = stage.driver.load(cached(sidecar), reads, seconds=_SECONDS)["rate"]
                return 1e6 * (cpu_seconds(sidecar.process.pid) - before) / (rate * _SECONDS)

            for sidecar in sidecars.values():
                same_answer(stage, cached(sidecar), reads[0], objects_in(stage, stage.apiserver, reads[0]))
            used = interleave(stage.rounds, sidecars, cost)
            figure = Figure("times one informer's", ratios(*used.values()), at_most=2)
            yield Row(f"A LIST of {title}", "sidecar CPU microseconds", used, figure)


def _event(stage: Stage, sidecars: dict[int, Sidecar], names: list[str]) -> Row:
    """All the CPU time counts, so whatever a sidecar does for its quiet members meanwhile is in it."""
    # The driver checks the order of events, which holds only within a namespace.
    turns = itertools.cycle(names)

    def cost(sidecar: Sidecar) -> float:
        name = next(turns)
        paths = [plan_path(name, number % PLANS_EACH) for number in range(BUSY_WRITES)]
        watcher = {"endpoint": cached(sidecar), "path": _watch_from_now(stage, sidecar)}
        writes = {"writer": stage.apiserver, "paths": paths, "interval": BUSY_INTERVAL}
        used = stage.driver.run("events", **writes, watchers=[watcher], pid=sidecar.process.pid)["cpu"]
        return 1e6 * used / BUSY_WRITES

    named = {f"{size:,} namespaces": each for size, each in sidecars.items()}
    used = interleave(stage.rounds, named, cost)
    resting = " and ".join(f"{each:.1f}" for each in _at_rest(list(sidecars.values())))
    return Row(
        f"An event to one watcher of all namespaces, at {1 / BUSY_INTERVAL:.0f} writes a second",
        "sidecar CPU microseconds",
        used,
        Figure(f"times that with {_FEW}", ratios(*used.values()), at_most=_FLAT),
        f"With no writes, they use {resting} ms of CPU a second.",
    )


def _at_rest(sidecars: list[Sidecar]) -> list[float]:
    """CPU milliseconds a second."""
    before = [cpu_seconds(each.process.pid) for each in sidecars]
    time.sleep(_IDLE_TIMEOUT)
    after = [cpu_seconds(each.process.pid) for each in sidecars]
    return [1000 * (end - start) / _IDLE_TIMEOUT for start, end in zip(before, after, strict=True)]


def _new_tenant(stage: Stage, sidecars: dict[int, Sidecar]) -> Row:
    names = [f"newcomer-{number}" for number in range(stage.rounds * len(sidecars))]
    seed_namespaces(stage, {name: {} for name in names})
    seed_plans(stage, names)

    def delay(size: int) -> float:
        name, sidecar = names.pop(), sidecars[size]
        with sidecar.watch(_watch_from_now(stage, sidecar)) as watch:
            began = time.monotonic()
            stage.api.patch(f"/api/v1/namespaces/{name}", {"metadata": {"labels": {_label(size): ""}}}).ok()
            wait_until(lambda: len(watch.events) >= PLANS_EACH, interval=0.002)
            seconds = time.monotonic() - began
        told = {(each["type"], each["object"]["metadata"].get("namespace")) for each in watch.events}
        require(told == {("ADDED", name)}, f"When {name} joined, the watch got {told}.")
        return seconds

    delays = interleave(stage.rounds, {f"{size:,} namespaces": size for size in sidecars}, delay)
    many, few = delays.values()
    note = f"That is {statistics.median(ratios(many, few)):.2f} times the delay with {_FEW}."
    figure = Figure(f"seconds with {_MANY:,}", many, at_most=2)
    return Row("From labelling a namespace until a watcher has its objects", "seconds", delays, figure, note)


def _watch_from_now(stage: Stage, sidecar: Sidecar) -> str:
    """From a new version: a resume from one that came before other members' events would repeat those."""
    mark = {"metadata": {"annotations": {"marked": str(time.time())}}}
    version = stage.api.patch(plan_path("member-0", 0), mark).ok().version
    wait_until(lambda: sidecar.get(f"{PLANS}?limit=1").ok().version >= version)
    return f"{PLANS}?watch=1&resourceVersion={version}"
