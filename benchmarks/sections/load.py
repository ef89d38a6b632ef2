"""The requests in the apiserver's audit log, for real programs run directly and through the sidecar."""

import contextlib
import itertools
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.checks import require
from benchmarks.load import trial
from benchmarks.load.cases import CASES
from benchmarks.load.meter import Load, Meter
from benchmarks.load.programs import PROGRAMS, ApplyingOperator, Controller
from benchmarks.load.trial import Trial
from benchmarks.report import SIDECAR, Figure, Row, progress
from cachesvc.localcluster.binaries import find_binaries
from tests.support import newest

SUBJECTS = (*PROGRAMS, *CASES)
_DIRECT, _SKIPPING = "directly", f"{SIDECAR}, unchangedWrites: skip"
_IDLE = "idle"
_SHARED_REQUESTS = 5
_PARENTS_FOR_A_SUGGESTION = 5


@dataclass(frozen=True)
class Plan:
    subjects: Sequence[str]
    idle_seconds: float
    parents: int
    rounds: int


def binaries_for(plan: Plan) -> Path:
    """The tests' usual etcd is too old for streaming lists."""
    for name in plan.subjects:
        needed = name in PROGRAMS and PROGRAMS[name].needs_on_path
        require(not needed or shutil.which(needed), f"PATH has no {needed}. Install it, or use --program.")
    return find_binaries() if os.environ.get("KUBEBUILDER_ASSETS") else newest.find_or_build()


def run(plan: Plan, binaries: Path) -> Iterator[Row]:
    earlier = [list(_round(plan, binaries)) for _ in range(plan.rounds - 1)]
    for rows in zip(_round(plan, binaries), *earlier, strict=True):
        samples = {who: [value for it in rows for value in it.samples[who]] for who in rows[0].samples}
        figure = replace(rows[0].figure, values=[value for it in rows for value in it.figure.values])
        yield replace(rows[0], samples=samples, figure=figure)


def _round(plan: Plan, binaries: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory(prefix="cachesvc-load-") as folder, contextlib.ExitStack() as until_idle:
        meters = (Meter(Path(folder, str(number)), binaries) for number in itertools.count())
        idlers: dict[str, dict[str, Trial]] = {}
        for name in plan.subjects:
            if name in CASES:
                with next(meters) as meter:
                    yield from CASES[name](meter.start())
                continue
            trials, loads = {}, {}
            idles = plan.idle_seconds and issubclass(PROGRAMS[name], Controller)
            for contender, config in _configs(name, next(meters)).items():
                progress(f"{name}: {contender}")
                with contextlib.ExitStack() as stack:
                    trials[contender] = stack.enter_context(Trial(next(meters), config))
                    trials[contender].prepare(PROGRAMS[name], plan.parents)
                    loads[contender] = trials[contender].phases()
                    if idles:
                        idlers[name] = trials
                        until_idle.push(stack.pop_all())
            for phase in loads[_DIRECT]:
                yield from _rows(name, phase, {contender: it[phase] for contender, it in loads.items()})
        yield from _idle(idlers, plan.idle_seconds)


def _configs(name: str, meter: Meter) -> dict[str, dict | None]:
    progress(f"{name}: a run for its suggested config")
    with Trial(meter, {"allowWrites": True}) as first:
        first.prepare(PROGRAMS[name], _PARENTS_FOR_A_SUGGESTION)
        suggested = first.suggestion()
    configs = {_DIRECT: None, SIDECAR: suggested}
    if PROGRAMS[name] is ApplyingOperator:
        configs[_SKIPPING] = suggested | {"defaults": {"unchangedWrites": "skip"}}
    return configs


def _idle(idlers: Mapping[str, Mapping[str, Trial]], seconds: float) -> Iterator[Row]:
    """All at once, each on its own cluster."""
    if not idlers:
        return
    progress(f"Idling for {seconds:g} s")
    ends = {name: {who: it.meter.begin() for who, it in trials.items()} for name, trials in idlers.items()}
    time.sleep(seconds)
    loads = {name: {who: end() for who, end in each.items()} for name, each in ends.items()}
    for name, trials in idlers.items():
        for each in trials.values():
            each.require_running()
        yield from _rows(name, f"{_IDLE} for {seconds:g} s", loads[name])


def _rows(name: str, phase: str, loads: Mapping[str, Load]) -> Iterator[Row]:
    title, cached = f"{name}, {phase}", loads[SIDECAR]
    counts = {contender: len(load.requests) for contender, load in loads.items()}
    extra = Figure("more than directly, but for upkeep", [counts[SIDECAR] - cached.upkeep - counts[_DIRECT]])
    if phase == trial.COLD:
        extra = Figure("more than directly", [counts[SIDECAR] - counts[_DIRECT]], at_most=_SHARED_REQUESTS)
    elif phase.startswith(_IDLE):
        # Each watch is renewed at a random time, after 5 to 10 minutes.
        rest = {who: sum(it.kind != "watch" for it in load.requests) for who, load in loads.items()}
        extra = Figure("more than directly, but for watches", [rest[SIDECAR] - rest[_DIRECT]], at_most=0)
    elif phase != trial.SIDECAR_RESTART:  # That has no direct counterpart.
        extra = replace(extra, at_most=0)
    notes = [f"{contender}: {load}" for contender, load in loads.items()]
    if counts[SIDECAR] > counts[_DIRECT]:
        notes.append(f"the largest extras: {cached.beyond(loads[_DIRECT])}")
    yield Row(
        title,
        "requests",
        {contender: [count] for contender, count in counts.items()},
        extra,
        "\n  ".join(notes),
    )
    if phase == trial.RESTART and issubclass(PROGRAMS[name], Controller):
        reads = {
            who: [sum(it.kind in ("list", "watch") for it in load.requests)] for who, load in loads.items()
        }
        yield Row(
            title,
            "lists and watches",
            reads,
            Figure("but for upkeep", [reads[SIDECAR][0] - cached.upkeep], at_most=0),
        )
    if _SKIPPING in loads and phase in (trial.COLD, trial.RESTART, trial.RESYNC, trial.SIDECAR_RESTART):
        shown = {contender: [counts[contender]] for contender in (_DIRECT, _SKIPPING)}
        share = Figure("of those sent directly", [counts[_SKIPPING] / counts[_DIRECT]], at_most=1 / 20)
        yield Row(f"{title}, skipping unchanged writes", "requests", shown, share)
