"""GET, LIST and a watch's first events, beside the apiserver's own cache."""

import contextlib
import functools
import statistics
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.against import as_rate
from benchmarks.checks import objects_in, require, same_answer
from benchmarks.data.dataset import Read
from benchmarks.jobs import Endpoint
from benchmarks.launch import PodSidecar
from benchmarks.report import SIDECAR, Figure, Row, number, ratios
from benchmarks.rounds import TURNS, column
from benchmarks.sections.reads import cases
from benchmarks.sections.reads.cases import Case, Listener
from benchmarks.stage import Stage, cached, with_query
from benchmarks.throughput import Contender, Pace, rates

_DEFAULT, _ITS_CACHE, _PROXY = "apiserver", "apiserver, resourceVersion=0", "kubectl proxy"
_ONE_AT_A_TIME = Pace(turns=1, seconds=0.3, connections=1)


def run(stage: Stage) -> Iterator[Row]:
    return _measure(stage, cases.COMMON_RESOURCES, cases.common(stage.data), Pace(TURNS, seconds=0.3))


def run_others(stage: Stage) -> Iterator[Row]:
    return _measure(stage, cases.OTHER_RESOURCES, cases.others(stage.data), Pace(turns=2, seconds=0.2))


def _measure(stage: Stage, resources: list[str | dict], table: list[Case], pace: Pace) -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        builds = stage.each_build()

        @functools.cache
        def endpoint(build: str, listener: Listener) -> Endpoint:
            sidecar: PodSidecar = stack.enter_context(builds[build].sidecar(*resources, **vars(listener)))
            return sidecar.over_tls() if listener.tls else cached(sidecar)

        proxy = functools.cache(lambda: stack.enter_context(stage.kubectl_proxy()).endpoint)
        for case in table:
            able = replace(
                stage, earlier=tuple(b for b in stage.earlier if b.serves_tls or not case.listener.tls)
            )
            ours = {
                name: _asking(case, endpoint(name, case.listener), case.reads) for name in able.each_build()
            }
            theirs = _baselines(stage, case)
            if case.headline:
                theirs[_PROXY] = _asking(case, proxy(), case.reads)
            _check(stage, case, ours, next(iter(theirs.values())))
            yield _row(able, case, *rates(stage, ours | theirs, _ONE_AT_A_TIME if case.long else pace))


def _asking(case: Case, endpoint: Endpoint, reads: list[Read]) -> Contender:
    return Contender(replace(endpoint, accept=case.accept, agent=case.agent), reads)


def _baselines(stage: Stage, case: Case) -> dict[str, Contender]:
    """The first sets the ratio. On an old etcd a default LIST scans etcd, which would flatter cachesvc."""
    reads = case.equivalent or case.reads
    default = {_DEFAULT: _asking(case, stage.apiserver, reads)}
    if reads[0].manner == "paged":  # Its cache ignores a limit.
        return default
    reads = [replace(read, path=with_query(read.path, "resourceVersion=0")) for read in reads]
    return {_ITS_CACHE: _asking(case, stage.apiserver, reads)} | (default if case.headline else {})


def _check(stage: Stage, case: Case, ours: dict[str, Contender], theirs: Contender) -> None:
    for read, reference in zip(case.reads[:2], theirs.reads, strict=False):
        expected = objects_in(stage, theirs.endpoint, reference)
        count = len(expected)
        require(case.objects in (None, count), f"{reference.path} gave {count} objects, not {case.objects}.")
        for contender in ours.values():
            same_answer(stage, contender.endpoint, read, expected)


def _row(stage: Stage, case: Case, answers: dict[str, list[float]], note: str) -> Row:
    baseline, label = (_ITS_CACHE, "own cache") if _ITS_CACHE in answers else (_DEFAULT, "default")
    figure = Figure(
        f"times the apiserver's {label}", ratios(answers[SIDECAR], answers[baseline]), case.target
    )
    if case.headline:
        gain = statistics.median(ratios(answers[SIDECAR], answers[_DEFAULT]))
        note = f"That is {number(gain)} times the apiserver's default. {note}"
    unit, samples = "answers a second", answers
    if case.long:
        unit, samples = "milliseconds", column(answers, lambda rate: 1000 / rate)
    return Row(case.title, unit, samples, figure, note, case.charted, as_rate(stage, answers, case.gain))
