"""Memory and the time to sync, beside client-go's informers."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from benchmarks.against import as_cost
from benchmarks.checks import holds_all_pods
from benchmarks.data.dataset import EVERYTHING, Read
from benchmarks.launch import PodSidecar
from benchmarks.report import SIDECAR, Figure, Row, ratios
from benchmarks.rounds import column, interleave
from benchmarks.stage import POD_RESOURCE, Stage, cached, peak_memory, resident_memory

MIB = 1 << 20
_TYPED, _DYNAMIC = "client-go typed informer", "client-go dynamic informer"
_EMPTY_NAMESPACE = "default"
_NO_PODS = {"resource": POD_RESOURCE, "namespaces": [_EMPTY_NAMESPACE]}
_EMPTY_LIST = Read(f"/api/v1/namespaces/{_EMPTY_NAMESPACE}/pods", EVERYTHING.want)


@dataclass(frozen=True)
class Footprint:
    """A fresh process that loads every pod, and the same one with none to load."""

    seconds: float
    peak: int
    idle_seconds: float
    idle_peak: int
    idle_resident: int
    heap: int = 0  # What a Go informer keeps once its garbage is collected.


def run(stage: Stage) -> Iterator[Row]:
    contenders = {name: partial(_sidecar_footprint, each) for name, each in stage.each_build().items()} | {
        _TYPED: partial(_informer_footprint, stage, typed=True),
        _DYNAMIC: partial(_informer_footprint, stage, typed=False),
    }
    results = interleave(stage.rounds, contenders, lambda measure: measure())
    yield from _memory(stage, results)
    yield from _start(stage, results)
    yield from _additions(stage)


def _memory(stage: Stage, results: dict[str, list[Footprint]]) -> Iterator[Row]:
    each = column(results, lambda f: (f.peak - f.idle_peak) / stage.data.pods)
    figure = Figure("of the typed informer's", ratios(each[SIDECAR], each[_TYPED]), at_most=0.25)
    heap = min(f.heap for f in results[_TYPED]) / stage.data.pods
    note = f"At rest, the typed informer's live heap is {heap:,.0f} bytes a pod."
    yield Row("Memory for each pod at the peak", "bytes", each, figure, note, True, as_cost(stage, each))

    note = "With a pod's credentials, probes and scrapes."
    idle = column(results, lambda f: f.idle_resident / MIB)
    figure = Figure("MiB", idle[SIDECAR], at_most=52)
    yield Row("Resident memory with no pods", "MiB", idle, figure, note, True, as_cost(stage, idle))

    peaks = column(results, lambda f: f.peak / MIB)
    figure = Figure("MiB", peaks[SIDECAR], at_most=75)
    yield Row("Peak resident memory", "MiB", peaks, figure, note, True, as_cost(stage, peaks))


def _start(stage: Stage, results: dict[str, list[Footprint]]) -> Iterator[Row]:
    times = column(results, lambda f: f.seconds)
    figure = Figure("times the typed informer's", ratios(times[SIDECAR], times[_TYPED]), at_most=1.25)
    against = as_cost(stage, times, target=0.8)
    yield Row("From start to ready", "seconds", times, figure, charted=True, against=against)

    times = column({name: results[name] for name in stage.each_build()}, lambda f: f.idle_seconds)
    figure = Figure("seconds", times[SIDECAR])
    yield Row("From start to ready with no pods", "seconds", times, figure, against=as_cost(stage, times))


def _additions(stage: Stage) -> Iterator[Row]:
    """What an idle sidecar grows by, for each thing that a pod may do without."""

    def resident(admin_call: bool = False, **options: object) -> float:
        with stage.sidecar(_NO_PODS, **options) as sidecar:
            if admin_call:
                sidecar.informers()
            if options.get("tls"):
                stage.driver.load(sidecar.over_tls(), [_EMPTY_LIST])
            sidecar.probe_and_scrape()
            return resident_memory(sidecar.process.pid) / MIB

    cases = {
        "without": {},
        "a kubeconfig": {"kubeconfig": stage.cluster.kubeconfig},
        "a first admin call": {"admin_call": True},
    }
    if stage.build.serves_tls:
        cases["the TLS listener"] = {"tls": True}
    sizes = interleave(stage.rounds, cases, lambda options: resident(**options))
    without = sizes.pop("without")
    for name, values in sizes.items():
        added = [a - b for a, b in zip(values, without, strict=True)]
        samples = {"with": values, "without": without}
        yield Row(f"Resident memory with no pods and {name}", "MiB", samples, Figure("MiB more", added))


@contextlib.contextmanager
def measured_sidecar(stage: Stage) -> Iterator[tuple[PodSidecar, Footprint]]:
    """A sidecar that holds every pod, and what it took to get there."""
    with stage.sidecar(_NO_PODS) as empty:
        empty.probe_and_scrape()
        idle = empty.seconds_to_ready, peak_memory(empty.process.pid), resident_memory(empty.process.pid)
    with stage.sidecar() as sidecar:
        # A container's limit must cover serving too, and whatever is built on first use.
        for reads in (stage.data.get_pod(), stage.data.list_by_label(), stage.data.list_by_node()):
            stage.driver.load(cached(sidecar), reads, connections=4, seconds=0.1)
        stage.driver.load(cached(sidecar), [EVERYTHING])
        sidecar.probe_and_scrape()
        # Not from the admin API, whose first call takes memory of its own.
        holds_all_pods(stage, stage.build.name, int(sidecar.metric("cachesvc_informer_objects")))
        yield sidecar, Footprint(sidecar.seconds_to_ready, peak_memory(sidecar.process.pid), *idle)


def _sidecar_footprint(stage: Stage) -> Footprint:
    with measured_sidecar(stage) as (_, footprint):
        return footprint


def _informer_footprint(stage: Stage, typed: bool) -> Footprint:
    def sync(namespace: str) -> dict:
        with stage.driver.start(
            "informer", endpoint=stage.apiserver, typed=typed, namespace=namespace
        ) as job:
            return job.result() | {"peak": peak_memory(job.pid), "resident": resident_memory(job.pid)}

    idle, full = sync(_EMPTY_NAMESPACE), sync("")
    holds_all_pods(stage, "client-go", full["objects"])
    heap = full["heap"] - idle["heap"]
    return Footprint(full["seconds"], full["peak"], idle["seconds"], idle["peak"], idle["resident"], heap)
