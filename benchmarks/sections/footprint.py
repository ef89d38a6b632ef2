"""Memory and the time to sync, beside client-go's informers."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from benchmarks.checks import holds_all_pods
from benchmarks.data.dataset import EVERYTHING
from benchmarks.report import SIDECAR, Figure, Row, ratios
from benchmarks.rounds import column, interleave
from benchmarks.stage import POD_RESOURCE, Stage, cached, peak_memory

MIB = 1 << 20
_TYPED, _DYNAMIC = "client-go typed informer", "client-go dynamic informer"
_EMPTY_NAMESPACE = "default"


@dataclass(frozen=True)
class Footprint:
    """A fresh process that loads every pod, and the same one with none to load."""

    seconds: float
    peak: int
    idle_seconds: float
    idle_peak: int
    heap: int = 0  # What a Go informer keeps once its garbage is collected.


def run(stage: Stage) -> Iterator[Row]:
    contenders = {
        SIDECAR: sidecar_footprint,
        _TYPED: partial(_informer_footprint, typed=True),
        _DYNAMIC: partial(_informer_footprint, typed=False),
    }
    results = interleave(stage.rounds, contenders, lambda measure: measure(stage))

    each = column(results, lambda f: (f.peak - f.idle_peak) / stage.data.pods)
    figure = Figure("of the typed informer's", ratios(each[SIDECAR], each[_TYPED]), at_most=0.25)
    heap = min(f.heap for f in results[_TYPED]) / stage.data.pods
    note = f"At rest, the typed informer's live heap is {heap:,.0f} bytes a pod."
    yield Row("Memory for each pod at the peak", "bytes", each, figure, note, charted=True)

    peaks = column(results, lambda f: f.peak / MIB)
    figure = Figure("MiB", peaks[SIDECAR], at_most=110)
    idle = f"With no pods, cachesvc's is {min(f.idle_peak for f in results[SIDECAR]) / MIB:.0f} MiB."
    yield Row("Peak resident memory", "MiB", peaks, figure, idle, charted=True)

    times = column(results, lambda f: f.seconds)
    allowed = [1.5 * seconds + 1 for seconds in times[_DYNAMIC]]
    figure = Figure("of 1.5 dynamic informer syncs plus 1 s", ratios(times[SIDECAR], allowed), at_most=1)
    idle = f"With no pods, cachesvc takes {min(f.idle_seconds for f in results[SIDECAR]):.2f} s."
    yield Row("From start to ready", "seconds", times, figure, idle, charted=True)


def sidecar_footprint(stage: Stage) -> Footprint:
    start = time.monotonic()
    with stage.sidecar({"resource": POD_RESOURCE, "namespaces": [_EMPTY_NAMESPACE]}) as sidecar:
        idle = time.monotonic() - start, peak_memory(sidecar.process.pid)
    start = time.monotonic()
    with stage.sidecar() as sidecar:
        seconds = time.monotonic() - start
        holds_all_pods(stage, SIDECAR, sidecar.informers()[0]["objects"])
        # A container's limit must cover serving too, and whatever is built on first use.
        for reads in (stage.data.get_pod(), stage.data.list_by_label(), stage.data.list_by_node()):
            stage.driver.load(cached(sidecar), reads, connections=4, seconds=0.1)
        stage.driver.load(cached(sidecar), [EVERYTHING])
        return Footprint(seconds, peak_memory(sidecar.process.pid), *idle)


def _informer_footprint(stage: Stage, typed: bool) -> Footprint:
    def sync(namespace: str) -> dict:
        with stage.driver.start(
            "informer", endpoint=stage.apiserver, typed=typed, namespace=namespace
        ) as job:
            return job.result() | {"peak": peak_memory(job.pid)}

    idle, full = sync(_EMPTY_NAMESPACE), sync("")
    holds_all_pods(stage, "client-go", full["objects"])
    return Footprint(
        full["seconds"], full["peak"], idle["seconds"], idle["peak"], full["heap"] - idle["heap"]
    )
