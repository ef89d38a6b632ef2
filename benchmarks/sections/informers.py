"""What thousands of informers or watchers add to the cost of one more, and of looking at them."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from benchmarks.data.dataset import Read
from benchmarks.jobs import Endpoint
from benchmarks.report import SIDECAR, Figure, Row, ratios
from benchmarks.rounds import interleave
from benchmarks.sections.events import BUSY_INTERVAL, BUSY_WRITES, watchers
from benchmarks.sections.stalls import latencies_during, latency_row
from benchmarks.stage import POD_RESOURCE, Stage, cached, cpu_seconds
from tests.support.sidecar import INFORMERS, Sidecar
from tests.support.waiting import wait_until

_SCOPES, _WATCHERS, _CHANGES = 3000, 5000, 20
_FEW = _SCOPES // 10
_RESOURCE = "v1/configmaps"
_LOOKS = {
    "a scrape of /metrics": Read("/metrics", "cachesvc_"),
    "a list of the informers": Read(INFORMERS, '"items"'),
    "a readiness probe": Read("/readyz", ""),
}
_KINDS: dict[str, Callable[[int], dict]] = {
    "namespaces": lambda number: {"namespaces": [f"tenant-{number}"]},
    "label selectors": lambda number: {"namespaces": ["default"], "labelSelector": f"app=web,shard={number}"},
}


def run(stage: Stage) -> Iterator[Row]:
    for kind, entry in _KINDS.items():
        config = {"resources": [], "maxInformers": 2 * _SCOPES}
        with Sidecar(stage.cluster.folder / "many", stage.cluster.kubeconfig, config) as sidecar:
            yield from _growth(stage, sidecar.wait_ready(), kind, entry)
            yield from _stalls(stage, sidecar, kind, entry)
    yield _unwanted_event(stage)


def _growth(stage: Stage, sidecar: Sidecar, kind: str, entry: Callable[[int], dict]) -> Iterator[Row]:
    def cpu_of(work: Callable[[], object]) -> float:
        before = cpu_seconds(sidecar.process.pid)
        work()
        return 1000 * (cpu_seconds(sidecar.process.pid) - before)

    def add(start: int, stop: int) -> None:
        for each in [_add(sidecar, entry(number)) for number in range(start, stop)]:
            sidecar.wait_for(each, state="synced")

    def look() -> dict[str, list[float]]:
        return interleave(stage.rounds, _LOOKS, lambda read: cpu_of(lambda: sidecar.get(read.path).ok()))

    look()  # A first call loads code.
    first, beside_few = cpu_of(partial(add, 0, _FEW)), look()
    add(_FEW, _SCOPES - _FEW)
    last, beside_many = cpu_of(partial(add, _SCOPES - _FEW, _SCOPES)), look()

    used = {f"the first {_FEW}": [first / _FEW], f"the last {_FEW}": [last / _FEW]}
    figure = Figure("the last over the first", [last / first], at_most=1.25)
    yield Row(
        f"Adding {_SCOPES:,} {kind}, until synced", "CPU milliseconds for each", used, figure, "One round."
    )
    for name in _LOOKS:
        used = {f"{_FEW} informers": beside_few[name], f"{_SCOPES:,} informers": beside_many[name]}
        grown = [ratio * _FEW / _SCOPES for ratio in ratios(beside_many[name], beside_few[name])]
        figure = Figure("times as much for each informer", grown, at_most=1.25)
        yield Row(f"The cost of {name}, as {kind} grow", "CPU milliseconds", used, figure)


def _stalls(stage: Stage, sidecar: Sidecar, kind: str, entry: Callable[[int], dict]) -> Iterator[Row]:
    def change(*_: object) -> float:
        start = time.time()
        for number in range(_SCOPES, _SCOPES + _CHANGES):
            added = _add(sidecar, entry(number))
            sidecar.wait_for(added, state="synced")
            sidecar.remove(added)
        return start

    def look(read: Read, *_: object) -> float:
        start = time.time()
        stage.driver.load(Endpoint(sidecar.url), [read], seconds=0.5)
        return start

    pods = stage.data.get_pod()[:1]
    sidecar.add(POD_RESOURCE, pods[0].path.split("/")[4])
    works = {"adding and removing one": change} | {name: partial(look, read) for name, read in _LOOKS.items()}
    latencies = interleave(stage.rounds, works, lambda work: latencies_during(work, stage, sidecar, pods))
    for name, rounds in latencies.items():
        title = f"GET during {name}, with {_SCOPES:,} {kind}"
        yield latency_row(replace(stage, earlier=()), title, {SIDECAR: rounds})


def _unwanted_event(stage: Stage) -> Row:
    pod = stage.data.write_paths(1)[0]
    written = pod.rpartition("/")[0]
    own_labels = [f"{written}?labelSelector=watcher%3D{number}" for number in range(_WATCHERS)]
    cases = {"no watchers": [], f"{_WATCHERS:,}, each with its own label": own_labels}
    with stage.sidecar() as sidecar:

        def measure(paths: list[str]) -> float:
            wait_until(lambda: sidecar.informers()[0]["watchers"] == 0)
            audience = watchers(stage, cached(sidecar), paths, idle=True)
            writes = {"writer": stage.apiserver, "paths": [pod] * BUSY_WRITES, "interval": BUSY_INTERVAL}
            used = stage.driver.run("events", **writes, watchers=audience, pid=sidecar.process.pid)["cpu"]
            return 1e6 * used / BUSY_WRITES

        used = interleave(stage.rounds, cases, measure)
    alone, watched = used.values()
    figure = Figure("times that with none", ratios(watched, alone), at_most=1.25)
    return Row("An event that none of its namespace's watchers wants", "CPU microseconds", used, figure)


def _add(sidecar: Sidecar, entry: dict) -> str:
    return sidecar.add(
        _RESOURCE, *entry["namespaces"], wait=False, labelSelector=entry.get("labelSelector", "")
    )
