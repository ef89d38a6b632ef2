"""GET and LIST, beside the apiserver and kubectl proxy."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace

from benchmarks.checks import holds_all_pods, require, same_answer
from benchmarks.data.dataset import EVERYTHING, PODS_PER_NODE, PODS_PER_WORKLOAD, Read
from benchmarks.jobs import Endpoint
from benchmarks.report import SIDECAR, Figure, Row, number, ratios
from benchmarks.rounds import column, interleave
from benchmarks.stage import POD_RESOURCE, WIDGET_RESOURCE, Stage, cached, with_query

CONNECTIONS = 16
SECONDS = 1.0
_DEFAULT, _ITS_CACHE = "apiserver", "apiserver, resourceVersion=0"
# A server that takes longer than this for one answer is kept busy by two connections, and more only queue.
_SLOW_SECONDS = 0.1


@dataclass(frozen=True)
class Contender:
    endpoint: Endpoint
    query: str = ""

    def asks(self, reads: list[Read]) -> list[Read]:
        return [replace(r, path=with_query(r.path, self.query)) for r in reads] if self.query else reads


@dataclass(frozen=True)
class Case:
    title: str
    reads: list[Read]
    objects: int  # In each answer.
    target: float | None = None


def run(stage: Stage) -> Iterator[Row]:
    data = stage.data
    label = f"LIST by label ({PODS_PER_WORKLOAD} pods)"
    cases = [
        Case("GET one pod", data.get_pod(), 1, target=6),
        Case("GET one custom resource", data.get_widget(), 1),
        Case(label, data.list_by_label(), PODS_PER_WORKLOAD, target=15),
        Case(f"{label} in one namespace", data.list_by_label_in_namespace(), PODS_PER_WORKLOAD),
        Case(f"LIST by spec.nodeName ({PODS_PER_NODE} pods)", data.list_by_node(), PODS_PER_NODE, target=6),
    ]
    with stage.sidecar(POD_RESOURCE, WIDGET_RESOURCE) as sidecar, stage.kubectl_proxy() as proxy:
        contenders = {
            SIDECAR: Contender(cached(sidecar)),
            _DEFAULT: Contender(stage.apiserver),
            _ITS_CACHE: Contender(stage.apiserver, "resourceVersion=0"),
            "kubectl proxy": Contender(proxy),
        }
        for case in cases:
            for read in case.reads[:3]:
                count = same_answer(stage, sidecar, read.path)
                require(count == case.objects, f"{read.path} gave {count} objects, not {case.objects}.")
            yield _throughput(stage, contenders, case)
        holds_all_pods(stage, SIDECAR, same_answer(stage, sidecar, EVERYTHING.path))
        yield _full_list(stage, contenders)


def _throughput(stage: Stage, contenders: dict[str, Contender], case: Case) -> Row:
    def plan(contender: Contender) -> tuple[Endpoint, list[Read], int]:
        reads = contender.asks(case.reads)
        warm_up = stage.driver.load(contender.endpoint, reads, seconds=0.1)
        return contender.endpoint, reads, 2 if 1 / warm_up["rate"] > _SLOW_SECONDS else CONNECTIONS

    plans = {name: plan(contender) for name, contender in contenders.items()}
    rates = interleave(stage.rounds, plans, lambda p: stage.driver.load(*p, seconds=SECONDS)["rate"])
    default = Figure("times the apiserver's default", ratios(rates[SIDECAR], rates[_DEFAULT]), case.target)
    if case.objects == 1:
        figure, note = default, ""
    else:
        figure = _against_the_faster(rates, case.target)
        note = f"That is {number(statistics.median(default.values))} {default.label}."
    return Row(case.title, "answers a second", rates, figure, note, charted=case.target is not None)


def _full_list(stage: Stage, contenders: dict[str, Contender]) -> Row:
    results = interleave(
        stage.rounds, contenders, lambda c: stage.driver.load(c.endpoint, c.asks([EVERYTHING]), seconds=0.3)
    )
    sizes = [result["size"] for values in results.values() for result in values]
    require(min(sizes) > 0.99 * max(sizes), f"Full lists differ in size: {min(sizes)} to {max(sizes)} bytes.")
    size = statistics.median(sizes)
    return Row(
        "LIST everything",
        "milliseconds",
        column(results, lambda result: 1000 / result["rate"]),
        _against_the_faster(column(results, lambda result: result["rate"]), 10),
        f"Each answer is {size / 1e6:.1f} MB, or {size / stage.data.pods / 1e3:.1f} KB a pod.",
        charted=True,
    )


def _against_the_faster(rates: dict[str, list[float]], target: float | None) -> Figure:
    # On an old etcd a default LIST scans etcd, where a current cluster would answer from its cache.
    best = list(map(max, rates[_DEFAULT], rates[_ITS_CACHE]))
    return Figure("times the apiserver's faster mode", ratios(rates[SIDECAR], best), target)
