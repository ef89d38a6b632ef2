"""How long a GET waits while the sidecar does long work."""

import statistics
import time
import uuid
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.checks import require
from benchmarks.data.dataset import EVERYTHING, PODS
from benchmarks.report import Figure, Row
from benchmarks.stage import WIDGET_RESOURCE, Stage, cached
from tests.support.client import Client
from tests.support.sidecar import Sidecar
from tests.support.waiting import wait_until

_PROBE_INTERVAL = 0.002


def run(stage: Stage) -> Iterator[Row]:
    results: dict[str, list[list[float]]] = {}
    with stage.driver.start("hop", upstream=stage.apiserver, path=PODS) as job:
        hop = Client(job.result()["url"])
        works = {
            "GET during a full LIST": _full_lists,
            "GET during a relist": partial(_relist, hop=hop),
            "GET during a first load, with dictionary training": _first_load,
        }
        for _ in range(stage.rounds):
            # A new sidecar has no dictionary left from the last round.
            with stage.sidecar(server=hop.url) as sidecar:
                for title, work in works.items():
                    results.setdefault(title, []).append(_latencies_during(work, stage, sidecar))
    for title, rounds in results.items():
        p99 = [statistics.quantiles(latencies, n=100, method="inclusive")[-1] for latencies in rounds]
        samples = {"median": list(map(statistics.median, rounds)), "worst": list(map(max, rounds))}
        note = f"One GET is due every {1000 * _PROBE_INTERVAL:g} ms; {sum(map(len, rounds)):,} in all."
        yield Row(title, "milliseconds", samples, Figure("ms at the 99th percentile", p99, at_most=50), note)


def _latencies_during(work: Callable[[Stage, Sidecar], float], stage: Stage, sidecar: Sidecar) -> list[float]:
    """`work` returns the time at which it really began, so that idle moments do not dilute the result."""
    settings = {"endpoint": cached(sidecar), "reads": stage.data.get_pod(), "interval": _PROBE_INTERVAL}
    with stage.driver.start("probe", **settings) as probe:
        probe.result()
        start = work(stage, sidecar)
        result = probe.finish()
    return [1000 * took for due, took in zip(result["due"], result["latencies"], strict=True) if due >= start]


def _full_lists(stage: Stage, sidecar: Sidecar) -> float:
    start = time.time()
    stage.driver.load(cached(sidecar), [EVERYTHING], seconds=1)
    return start


def _relist(stage: Stage, sidecar: Sidecar, hop: Client) -> float:
    hop.post("/expire", None).ok()
    start = time.time()
    # This write can reach the cache only through the relist, or the watch that follows it.
    path, mark = stage.data.write_paths(1)[0], uuid.uuid4().hex
    stage.api.patch(path, {"metadata": {"annotations": {"example.com/write": mark}}}).ok()
    wait_until(lambda: mark.encode() in sidecar.get(path, {"Cache-Control": "only-if-cached"}).body, 120)
    return start


def _first_load(stage: Stage, sidecar: Sidecar) -> float:
    start = time.time()
    answer = sidecar.post("/cachesvc/v1/informers?wait=30s", {"resource": WIDGET_RESOURCE}).ok()
    require(answer.json["items"][0]["objects"] == stage.data.widgets, f"The load fell short: {answer.json}")
    return start
