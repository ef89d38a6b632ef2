"""The requests in the apiserver's audit log, for real programs run directly and through the sidecar."""

import contextlib
import itertools
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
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
_SHARED_REQUESTS = 5
_PARENTS_FOR_A_SUGGESTION = 5


@dataclass(frozen=True)
class Plan:
    subjects: Sequence[str]
    idle_seconds: float
    parents: int


def binaries_for(plan: Plan) -> Path:
    """The tests' usual etcd is too old for streaming lists."""
    for name in plan.subjects:
        needed = name in PROGRAMS and PROGRAMS[name].needs_on_path
        require(not needed or shutil.which(needed), f"PATH has no {needed}. Install it, or use --program.")
    return find_binaries() if os.environ.get("KUBEBUILDER_ASSETS") else newest.find_or_build()


def run(plan: Plan, binaries: Path) -> Iterator[Row]:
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
        yield from _rows(name, f"idle for {seconds:g} s", loads[name])


def _rows(name: str, phase: str, loads: Mapping[str, Load]) -> Iterator[Row]:
    title, cached = f"{name}, {phase}", loads[SIDECAR]
    counts = {contender: len(load.requests) for contender, load in loads.items()}
    # Only the sidecar's restart has no direct counterpart.
    allowed = (
        None if phase == trial.SIDECAR_RESTART else cached.upkeep + _SHARED_REQUESTS * (phase == trial.COLD)
    )
    notes = [f"{contender}: {load}" for contender, load in loads.items()]
    if counts[SIDECAR] > counts[_DIRECT]:
        notes.append(f"the largest extras: {cached.beyond(loads[_DIRECT])}")
    yield Row(
        title,
        "requests",
        {contender: [count] for contender, count in counts.items()},
        Figure("more than directly", [counts[SIDECAR] - counts[_DIRECT]], at_most=allowed),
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
            Figure("with the sidecar", reads[SIDECAR], at_most=cached.upkeep),
        )
    if _SKIPPING in loads and phase in (trial.COLD, trial.RESTART, trial.RESYNC, trial.SIDECAR_RESTART):
        shown = {contender: [counts[contender]] for contender in (_DIRECT, _SKIPPING)}
        share = Figure("of those sent directly", [counts[_SKIPPING] / counts[_DIRECT]], at_most=1 / 20)
        yield Row(f"{title}, skipping unchanged writes", "requests", shown, share)
