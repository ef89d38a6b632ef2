"""How long a GET waits while the sidecar does long work."""

import statistics
import time
import uuid
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.against import as_cost
from benchmarks.checks import require
from benchmarks.data.dataset import EVERYTHING, PODS, Read
from benchmarks.report import SIDECAR, Figure, Row
from benchmarks.rounds import column, interleave
from benchmarks.stage import WIDGET_RESOURCE, Stage, cached
from tests.support.client import Client
from tests.support.sidecar import Sidecar
from tests.support.waiting import wait_until

_PROBE_INTERVAL = 0.002
_SHORTEST_WORK = 0.2


def run(stage: Stage) -> Iterator[Row]:
    with stage.driver.start("hop", upstream=stage.apiserver, path=PODS) as job:
        hop, cluster = Client(job.result()["url"]), stage.cluster
        through_hop = cluster.write_kubeconfig(
            cluster.folder / "hop.kubeconfig", hop.url, {"token": cluster.token}
        )
        works = {
            "GET during a full LIST": _full_lists,
            "GET during a relist": partial(_relist, hop=hop),
            "GET during a first admin call": _first_admin_call,
            "GET during a first load, with dictionary training": _first_load,
        }

        def measure(each: Stage) -> dict[str, list[float]]:
            # A new sidecar has no dictionary left from the last round.
            with each.sidecar(kubeconfig=through_hop) as sidecar:
                return {
                    title: latencies_during(work, each, sidecar, stage.data.get_pod())
                    for title, work in works.items()
                }

        results = interleave(stage.rounds, stage.each_build(), measure)
    for title in works:
        yield latency_row(
            stage, title, {name: [each[title] for each in rounds] for name, rounds in results.items()}
        )


def latency_row(stage: Stage, title: str, latencies: dict[str, list[list[float]]]) -> Row:
    p99 = column(latencies, lambda values: statistics.quantiles(values, n=100, method="inclusive")[-1])
    rounds = latencies[SIDECAR]
    median = statistics.median(map(statistics.median, rounds))
    note = (
        f"One GET is due every {1000 * _PROBE_INTERVAL:g} ms. Of {SIDECAR}'s {sum(map(len, rounds)):,},"
        f" the median took {median:.1f} ms and the worst {max(map(max, rounds)):.0f} ms."
    )
    figure = Figure("ms", p99[SIDECAR], at_most=10)
    return Row(title, "milliseconds at the 99th percentile", p99, figure, note, against=as_cost(stage, p99))


def latencies_during(
    work: Callable[[Stage, Sidecar], float], stage: Stage, sidecar: Sidecar, reads: list[Read]
) -> list[float]:
    """`work` returns the time at which it really began, so that idle moments do not dilute the result."""
    settings = {"endpoint": cached(sidecar), "reads": reads, "interval": _PROBE_INTERVAL}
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


def _first_admin_call(_: Stage, sidecar: Sidecar) -> float:
    start = time.time()
    sidecar.informers()
    # A quick call would leave too few GETs for a percentile.
    time.sleep(max(0, start + _SHORTEST_WORK - time.time()))
    return start


def _first_load(stage: Stage, sidecar: Sidecar) -> float:
    start = time.time()
    answer = sidecar.post("/cachesvc/v1/informers?wait=30s", {"resource": WIDGET_RESOURCE}).ok()
    require(answer.json["items"][0]["objects"] == stage.data.widgets, f"The load fell short: {answer.json}")
    return start
