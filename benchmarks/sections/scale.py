"""The same sidecar on a cluster and on a far larger one."""

import contextlib
import statistics
from collections.abc import Callable, Iterator

from benchmarks.checks import require, same_answer
from benchmarks.data.dataset import EVERYTHING, PODS_PER_NAMESPACE, Dataset, Read, namespace_of
from benchmarks.report import Figure, Row, ratios
from benchmarks.rounds import column, interleave
from benchmarks.sections.events import BUSY_WRITES, watchers, write_to
from benchmarks.sections.footprint import MIB, sidecar_footprint
from benchmarks.sections.reads import CONNECTIONS, SECONDS
from benchmarks.stage import Stage, cached, peak_memory, reset_peak_memory, with_query
from tests.support.sidecar import Sidecar

# "No more" allows this much for noise. Work that grew with the data would show as 10.
_FLAT = 1.25
_LISTS = 10
_IDLE_WATCHERS = 1000


def footprint(small: Stage, large: Stage) -> Iterator[Row]:
    stages = {_size(stage): stage for stage in (small, large)}
    results = interleave(small.rounds, stages, lambda stage: (sidecar_footprint(stage), stage.data.pods))
    totals = column(results, lambda r: r[0].seconds)
    each = column(results, lambda r: 1e6 * (r[0].seconds - r[0].idle_seconds) / r[1])
    yield _growth(
        "Sync time for each pod", "microseconds", each, f"From start to ready: {_medians(totals, 's')}."
    )
    totals = column(results, lambda r: r[0].peak / MIB)
    each = column(results, lambda r: (r[0].peak - r[0].idle_peak) / r[1])
    yield _growth("Memory for each pod at the peak", "bytes", each, f"In all: {_medians(totals, 'MiB')}.")


def serving(small: Stage, large: Stage) -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        pairs = {_size(stage): (stage, stack.enter_context(stage.sidecar())) for stage in (small, large)}
        # First, before other reads leave freed memory for these to reuse.
        yield _lists_at_once(*pairs[_size(large)])
        yield _read_time("GET one pod", pairs, Dataset.get_pod)
        yield _read_time("LIST by label", pairs, Dataset.list_by_label)
        yield _read_time("LIST by spec.nodeName", pairs, Dataset.list_by_node)
        yield _read_time("LIST by ownerReferences.uid", pairs, Dataset.list_by_owner, Dataset.list_by_label)
        yield _idle_watchers(*pairs[_size(large)])


def _read_time(
    title: str,
    pairs: dict[str, tuple[Stage, Sidecar]],
    reads: Callable[[Dataset], list[Read]],
    equivalent: Callable[[Dataset], list[Read]] | None = None,
) -> Row:
    def measure(pair: tuple[Stage, Sidecar]) -> float:
        stage, sidecar = pair
        return 1e6 / stage.driver.load(cached(sidecar), reads(stage.data), CONNECTIONS, SECONDS)["rate"]

    for stage, sidecar in pairs.values():
        for read, reference in zip(reads(stage.data)[:3], (equivalent or reads)(stage.data), strict=False):
            same_answer(stage, sidecar, read.path, with_query(reference.path, "resourceVersion=0"))
    return _growth(title, "microseconds an answer", interleave(stage.rounds, pairs, measure))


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


def _growth(title: str, unit: str, samples: dict[str, list[float]], note: str = "") -> Row:
    small, large = samples.values()
    figure = Figure("times the smaller cluster's", ratios(large, small), at_most=_FLAT)
    return Row(title, unit, samples, figure, note, charted=True)


def _size(stage: Stage) -> str:
    return f"{stage.data.pods:,} pods"


def _medians(samples: dict[str, list[float]], unit: str) -> str:
    return ", ".join(
        f"{statistics.median(values):.1f} {unit} with {name}" for name, values in samples.items()
    )
