"""The same sidecar on a cluster and on a far larger one."""

import contextlib
import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from benchmarks.against import as_cost
from benchmarks.checks import objects_in, require, same_answer
from benchmarks.data.dataset import EVERYTHING, PODS_PER_NAMESPACE, Dataset, Read, namespace_of
from benchmarks.report import SIDECAR, Figure, Row, ratios
from benchmarks.rounds import column, interleave
from benchmarks.sections.events import BUSY_WRITES, watchers, write_to
from benchmarks.sections.footprint import MIB, Footprint, measured_sidecar
from benchmarks.stage import Stage, cached, peak_memory, reset_peak_memory, with_query
from benchmarks.throughput import CONNECTIONS
from tests.support.sidecar import Sidecar

# "No more" allows this much for noise. Work that grew with the data would show as 10.
_FLAT = 1.25
_LISTS = 10
_IDLE_WATCHERS = 1000
_SECONDS = 0.5
_READS = {
    "GET one pod": [Dataset.get_pod],
    "LIST by label": [Dataset.list_by_label],
    "LIST by spec.nodeName": [Dataset.list_by_node],
    # The apiserver has no such selector, so the answers are checked against the same pods by label.
    "LIST by ownerReferences.uid": [Dataset.list_by_owner, Dataset.list_by_label],
}


def growth(small: Stage, large: Stage) -> Iterator[Row]:
    stages = {_name(each): each for stage in (small, large) for each in stage.each_build().values()}
    sidecars: dict[str, Sidecar] = {}
    row = partial(_growth, small, large)
    with contextlib.ExitStack() as stack:

        def start(stage: Stage) -> tuple[Footprint, int]:
            # The last round's sidecars stay to serve the reads, which spares the longest wait once more.
            if previous := sidecars.get(_name(stage)):
                previous.stop()
            sidecars[_name(stage)], footprint = stack.enter_context(measured_sidecar(stage))
            return footprint, stage.data.pods

        results = interleave(small.rounds, stages, start)
        largest = [footprint for footprint, _ in results[_name(large)]]
        each = column(results, lambda r: 1e6 * (r[0].seconds - r[0].idle_seconds) / r[1])
        note = f"The larger is ready in {statistics.median(f.seconds for f in largest):.1f} s."
        yield row("Sync time for each pod", "microseconds", each, note, charted=True)
        each = column(results, lambda r: (r[0].peak - r[0].idle_peak) / r[1])
        note = f"The larger peaks at {statistics.median(f.peak for f in largest) / MIB:.0f} MiB."
        yield row("Memory for each pod at the peak", "bytes", each, note, charted=True)

        pairs = {name: (stage, sidecars[name]) for name, stage in stages.items()}
        for title, reads in _READS.items():
            yield row(title, "microseconds an answer", _read_times(small.rounds, pairs, *reads))


def crowds(_: Stage, large: Stage) -> Iterator[Row]:
    with large.sidecar() as sidecar:
        # First, before other work leaves freed memory for these to reuse.
        yield _lists_at_once(large, sidecar)
        yield _idle_watchers(large, sidecar)


def _read_times(
    rounds: int,
    pairs: dict[str, tuple[Stage, Sidecar]],
    reads: Callable[[Dataset], list[Read]],
    equivalent: Callable[[Dataset], list[Read]] | None = None,
) -> dict[str, list[float]]:
    plans = {}
    for name, (stage, sidecar) in pairs.items():
        asked = reads(stage.data)
        for read, reference in zip(asked[:3], (equivalent or reads)(stage.data), strict=False):
            from_its_cache = replace(reference, path=with_query(reference.path, "resourceVersion=0"))
            same_answer(stage, cached(sidecar), read, objects_in(stage, stage.apiserver, from_its_cache))
        plans[name] = partial(stage.driver.load, cached(sidecar), asked, CONNECTIONS, _SECONDS)
    return interleave(rounds, plans, lambda load: 1e6 / load()["rate"])


def _lists_at_once(stage: Stage, sidecar: Sidecar) -> Row:
    from_its_cache = Read(with_query(EVERYTHING.path, "resourceVersion=0"), EVERYTHING.want)
    size = stage.driver.load(stage.apiserver, [from_its_cache])["size"]
    growth = []
    reset_peak_memory(sidecar.process.pid)
    before = peak_memory(sidecar.process.pid)
    for _ in range(stage.rounds):
        # The pause keeps all of them open together, and tempts the server to buffer.
        got = stage.driver.load(cached(sidecar), [EVERYTHING], _LISTS, pause=0.5)["size"]
        require(
            abs(got - size) < 0.01 * size, f"A full list has {got:.0f} bytes; the apiserver's, {size:.0f}."
        )
        growth.append(peak_memory(sidecar.process.pid) - before)
    return Row(
        f"{_LISTS} full LISTs at once, {_size(stage)}",
        "MiB",
        {"growth in peak memory": [grown / MIB for grown in growth], "one answer": [size / MIB]},
        Figure("copies of one answer", [grown / size for grown in growth], at_most=1),
    )


def _idle_watchers(stage: Stage, sidecar: Sidecar) -> Row:
    quiet = f"/api/v1/namespaces/{namespace_of(0)}/pods"
    names = [stage.data.pod(n % PODS_PER_NAMESPACE).path.rpartition("/")[2] for n in range(_IDLE_WATCHERS)]
    cases = {
        "no watchers": [],
        f"{_IDLE_WATCHERS:,} on another namespace": [quiet] * _IDLE_WATCHERS,
        f"{_IDLE_WATCHERS:,} on other objects": [f"{quiet}?fieldSelector=metadata.name%3D{n}" for n in names],
    }

    def measure(paths: list[str]) -> float:
        audience = watchers(stage, cached(sidecar), paths, idle=True)
        return 1e6 * write_to(stage, audience, sidecar.process.pid)["cpu"] / BUSY_WRITES

    used = interleave(stage.rounds, cases, measure)
    alone, *watched = used.values()
    figure = Figure("times that with none, at worst", ratios(list(map(max, *watched)), alone), at_most=_FLAT)
    return Row("An event that no watcher wants", "CPU microseconds", used, figure)


def _growth(
    small: Stage,
    large: Stage,
    title: str,
    unit: str,
    samples: dict[str, list[float]],
    note: str = "",
    charted: bool = False,
) -> Row:
    before, after = (
        {name: samples[_name(s)] for name, s in stage.each_build().items()} for stage in (small, large)
    )
    grown = {name: ratios(after[name], before[name]) for name in after}
    figure = Figure("times the smaller cluster's", grown[SIDECAR], at_most=_FLAT)
    against = [replace(each, label=f"{each.label} growth") for each in as_cost(large, grown)]
    against += [replace(each, label=f"{each.label} with {_size(large)}") for each in as_cost(large, after)]
    return Row(f"{title}, as the cluster grows", unit, samples, figure, note, charted, against)


def _name(stage: Stage) -> str:
    return f"{stage.build.name}, {_size(stage)}"


def _size(stage: Stage) -> str:
    return f"{stage.data.pods:,} pods"
