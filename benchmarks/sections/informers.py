"""What thousands of informers or watchers add to the cost of one more."""

import time
from collections.abc import Callable, Iterator

from benchmarks.report import Figure, Row, ratios
from benchmarks.rounds import interleave
from benchmarks.sections.events import BUSY_INTERVAL, BUSY_WRITES, watchers
from benchmarks.stage import POD_RESOURCE, Stage, cached, cpu_seconds
from tests.support.sidecar import Sidecar
from tests.support.waiting import wait_until

_SCOPES, _WATCHERS, _CHANGES = 3000, 5000, 20
_RESOURCE = "v1/configmaps"
_KINDS: dict[str, Callable[[int], dict]] = {
    "namespaces": lambda number: {"namespaces": [f"tenant-{number}"]},
    "label selectors": lambda number: {"namespaces": ["default"], "labelSelector": f"app=web,shard={number}"},
}


def run(stage: Stage) -> Iterator[Row]:
    for kind, entry in _KINDS.items():
        config = {"resources": [], "maxInformers": 2 * _SCOPES}
        with Sidecar(stage.cluster.folder / "many", stage.cluster.kubeconfig, config) as sidecar:
            yield _adding_many(sidecar.wait_ready(), kind, entry)
            yield _changing_one(stage, sidecar, kind, entry)
    yield _unwanted_event(stage)


def _adding_many(sidecar: Sidecar, kind: str, entry: Callable[[int], dict]) -> Row:
    """A third at a time, each timed until its informers have synced."""
    used, third = {}, _SCOPES // 3
    for start in range(0, _SCOPES, third):
        before = cpu_seconds(sidecar.process.pid)
        ids = [_add(sidecar, entry(number)) for number in range(start, start + third)]
        for each in ids:
            sidecar.wait_for(each, state="synced")
        seconds = cpu_seconds(sidecar.process.pid) - before
        used[f"scopes {start + 1:,} to {start + third:,}"] = [1000 * seconds / third]
    first, _, last = used.values()
    figure = Figure("the last third over the first", ratios(last, first), at_most=1.5)
    return Row(
        f"Adding {_SCOPES:,} {kind}, until synced", "CPU milliseconds for each", used, figure, "One round."
    )


def _changing_one(stage: Stage, sidecar: Sidecar, kind: str, entry: Callable[[int], dict]) -> Row:
    """The longest that a probe waited is the longest that the event loop can have been held."""

    def change() -> None:
        for number in range(_SCOPES, _SCOPES + _CHANGES):
            added = _add(sidecar, entry(number))
            sidecar.wait_for(added, state="synced")
            sidecar.remove(added)

    def longest_wait(work: Callable[[], None]) -> float:
        settings = {"endpoint": cached(sidecar), "reads": stage.data.get_pod()[:1], "interval": 0.002}
        with stage.driver.start("probe", **settings) as probe:
            probe.result()
            work()
            return 1000 * max(probe.finish()["latencies"])

    sidecar.add(POD_RESOURCE, stage.data.get_pod()[0].path.split("/")[4])
    works = {f"{_CHANGES} scopes added and removed": change, "nothing changes": lambda: time.sleep(1)}
    waits = interleave(stage.rounds, works, longest_wait)
    figure = Figure("ms", next(iter(waits.values())), at_most=20)
    return Row(f"A GET's longest wait beside {_SCOPES:,} {kind}", "milliseconds", waits, figure)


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
