"""GET and LIST, beside the apiserver and kubectl proxy."""

import contextlib
import itertools
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace

from benchmarks.against import as_cost, as_rate
from benchmarks.checks import holds_all_pods, require, same_answer
from benchmarks.data.dataset import EVERYTHING, PODS_PER_NODE, PODS_PER_WORKLOAD, Read
from benchmarks.jobs import Endpoint
from benchmarks.report import SIDECAR, Figure, Row, number, ratios
from benchmarks.rounds import TURNS, averaged, column, interleave
from benchmarks.stage import POD_RESOURCE, WIDGET_RESOURCE, Stage, cached, with_query

CONNECTIONS = 16
SECONDS = 0.5
_DEFAULT, _ITS_CACHE = "apiserver", "apiserver, resourceVersion=0"
_PLAIN = "the same, without TLS"
# A server that takes longer than this for one answer is kept busy by two connections, and more only queue.
_SLOW_SECONDS = 0.1
# Above this share of its core, the load generator may be what sets the rate.
_SATURATED = 0.9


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
    gain: float | None = None  # The target against an earlier commit.


def run(stage: Stage) -> Iterator[Row]:
    data = stage.data
    label = f"LIST by label ({PODS_PER_WORKLOAD} pods)"
    node = f"LIST by spec.nodeName ({PODS_PER_NODE} pods)"
    cases = [
        Case("GET one pod", data.get_pod(), 1, target=12, gain=1.8),
        Case("GET one custom resource", data.get_widget(), 1),
        Case(label, data.list_by_label(), PODS_PER_WORKLOAD, target=15, gain=1.25),
        Case(f"{label} in one namespace", data.list_by_label_in_namespace(), PODS_PER_WORKLOAD),
        Case(node, data.list_by_node(), PODS_PER_NODE, target=6, gain=1.15),
    ]
    with stage.sidecars(POD_RESOURCE, WIDGET_RESOURCE) as sidecars, stage.kubectl_proxy() as proxy:
        contenders = {name: Contender(cached(sidecar)) for name, sidecar in sidecars.items()} | {
            _DEFAULT: Contender(stage.apiserver),
            _ITS_CACHE: Contender(stage.apiserver, "resourceVersion=0"),
            "kubectl proxy": Contender(proxy.endpoint),
        }
        for case in cases:
            for sidecar, read in itertools.product(sidecars.values(), case.reads[:2]):
                count = same_answer(stage, sidecar, read.path)
                require(count == case.objects, f"{read.path} gave {count} objects, not {case.objects}.")
            yield _throughput(stage, contenders, case)
        holds_all_pods(stage, SIDECAR, same_answer(stage, sidecars[SIDECAR], EVERYTHING.path))
        yield _full_list(stage, contenders)
    yield from _over_tls(stage)


def _over_tls(stage: Stage) -> Iterator[Row]:
    """Both listeners of one sidecar, for each build that has them."""
    builds = {name: each for name, each in stage.each_build().items() if each.build.serves_tls}
    if SIDECAR not in builds:
        return
    with contextlib.ExitStack() as stack:
        sidecars = {name: stack.enter_context(each.sidecar(tls=True)) for name, each in builds.items()}
        endpoints = {name: sidecar.over_tls() for name, sidecar in sidecars.items()}
        endpoints |= {_PLAIN: cached(sidecars[SIDECAR]), _DEFAULT: stage.apiserver}
        contenders = {name: Contender(endpoint) for name, endpoint in endpoints.items()}
        rates, note = _rates(stage, contenders, stage.data.get_pod())
    figure = Figure("times the apiserver's default", ratios(rates[SIDECAR], rates[_DEFAULT]))
    share = statistics.median(ratios(rates[SIDECAR], rates[_PLAIN]))
    note = f"That is {number(share)} times the plain listener's. {note}"
    against = as_rate(replace(stage, earlier=tuple(b for b in stage.earlier if b.serves_tls)), rates)
    yield Row("GET one pod over TLS", "answers a second", rates, figure, note, True, against)


def _rates(
    stage: Stage, contenders: dict[str, Contender], reads: list[Read]
) -> tuple[dict[str, list[float]], str]:
    """Answers a second, and a note on whether the load generator kept up with the sidecar."""

    def plan(contender: Contender) -> tuple[Endpoint, list[Read], int]:
        asked = contender.asks(reads)
        warm_up = stage.driver.load(contender.endpoint, asked, seconds=0.1)
        return contender.endpoint, asked, 2 if 1 / warm_up["rate"] > _SLOW_SECONDS else CONNECTIONS

    plans = {name: plan(contender) for name, contender in contenders.items()}
    results = interleave(TURNS * stage.rounds, plans, lambda p: stage.driver.load(*p, seconds=SECONDS))
    busy = statistics.median(result["busy"] for result in results[SIDECAR])
    doubt = ", so it may have held cachesvc back" if busy > _SATURATED else ""
    note = f"{len(reads):,} different URLs. The load generator used {busy:.0%} of a core{doubt}."
    return averaged(column(results, lambda result: result["rate"])), note


def _throughput(stage: Stage, contenders: dict[str, Contender], case: Case) -> Row:
    rates, note = _rates(stage, contenders, case.reads)
    figure = Figure("times the apiserver's default", ratios(rates[SIDECAR], rates[_DEFAULT]), case.target)
    if case.objects > 1:
        note = f"That is {number(statistics.median(figure.values))} {figure.label}. {note}"
        figure = _against_the_faster(rates, case.target)
    against = as_rate(stage, rates, case.gain)
    return Row(case.title, "answers a second", rates, figure, note, case.target is not None, against)


def _full_list(stage: Stage, contenders: dict[str, Contender]) -> Row:
    results = interleave(
        stage.rounds, contenders, lambda c: stage.driver.load(c.endpoint, c.asks([EVERYTHING]), seconds=0.3)
    )
    sizes = [result["size"] for values in results.values() for result in values]
    require(min(sizes) > 0.99 * max(sizes), f"Full lists differ in size: {min(sizes)} to {max(sizes)} bytes.")
    size = statistics.median(sizes)
    times = column(results, lambda result: 1000 / result["rate"])
    return Row(
        "LIST everything",
        "milliseconds",
        times,
        _against_the_faster(column(results, lambda result: result["rate"]), 10),
        f"Each answer is {size / 1e6:.1f} MB, or {size / stage.data.pods / 1e3:.1f} KB a pod.",
        charted=True,
        against=as_cost(stage, times),
    )


def _against_the_faster(rates: dict[str, list[float]], target: float | None) -> Figure:
    # On an old etcd a default LIST scans etcd, where a current cluster would answer from its cache.
    best = list(map(max, rates[_DEFAULT], rates[_ITS_CACHE]))
    return Figure("times the apiserver's faster mode", ratios(rates[SIDECAR], best), target)
