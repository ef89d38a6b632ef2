"""Resident memory under hard inputs: its peak with a budget, what the gauges say of it, and its return."""

import contextlib
from collections.abc import Iterator

from benchmarks.report import Figure, Row, progress
from benchmarks.sections.memory import clients, objects
from benchmarks.sections.memory.trial import MIB, RETURN_SECONDS, Trial
from benchmarks.stage import Stage

# Enough for the gauges to stand clear of noise, when no other section needs more.
PODS_NEEDED = 4000
_BUDGETED, _FREE = "with a budget", "maxMemory: never"
# Those that wait for memory to return come first, so that the others run meanwhile.
_INPUTS = {
    "1,000 objects with 200 unique labels, then 3,000 updates": objects.many_labels,
    "300 objects with an indexed value of 100 KB, then 600 updates": objects.long_index_values,
    "A 1 MB Secret rewritten 60 times, then deleted": objects.rewritten_secret,
    "A 700 KB ConfigMap rewritten 110 times in each of 3 informers": objects.rewritten_configmaps,
    "A delete collection that answers 58 MiB": objects.delete_collection,
    "50 stalled bodies of 4 MB": clients.stalled_bodies,
    "100 unread LISTs": clients.unread_lists,
    "3 pipelines of 1,000 heads of 60 KB": clients.pipelines,
    "600 concurrent forwarded GETs of 900 KB": clients.forwarded_gets,
    "300 watches with 2,000 headers each": clients.large_heads,
    "Five tenants in turn outgrow the budget and delete everything": objects.outgrown_tenants,
    "200 creates and deletes of 900 KB under a queue with no workers": objects.unclaimed_deletions,
    "A load of 50 small Secrets, then 200 of 1 MB that compress": objects.small_then_large,
    "120 Secrets of 1 MB that do not compress, which cannot fit": objects.too_large,
    "A load of every pod": objects.pods,
}


def run(stage: Stage) -> Iterator[Row]:
    progress("Each input is applied once, whatever --rounds says")
    with contextlib.ExitStack() as stack:
        trials = {}
        for number, (title, apply) in enumerate(_INPUTS.items()):
            progress(title)
            trials[title] = trial = stack.enter_context(Trial(stage, f"memory-{number}"))
            apply(trial)
            yield _peak_row(title, trial)
        for title, trial in trials.items():
            yield from _gauge_rows(title, trial)
        progress(f"Waiting until each burst is {RETURN_SECONDS} s old")
        yield from (_return_row(title, trial) for title, trial in trials.items() if trial.returned)


def _peak_row(title: str, trial: Trial) -> Row:
    peaks = {name: [peak / MIB] for name, peak in zip((_BUDGETED, _FREE), trial.peaks(), strict=True)}
    return Row(f"{title}: peak", "MiB", peaks, Figure("MiB", peaks[_BUDGETED], at_most=trial.budget_mib))


def _gauge_rows(title: str, trial: Trial) -> Iterator[Row]:
    for moment, growth in trial.growths.items():
        counted, resident = growth.result()
        samples = {"byte gauges": [counted / MIB], "resident memory": [resident / MIB]}
        figure = Figure("of resident growth, either way", [abs(counted / resident - 1)], at_most=0.333)
        yield Row(f"{title}: growth {moment}", "MiB", samples, figure)


def _return_row(title: str, trial: Trial) -> Row:
    left = {
        name: [size / MIB] for name, size in zip((_BUDGETED, _FREE), trial.returned.result(), strict=True)
    }
    figure = Figure("MiB, the larger", max(left.values()), at_most=15)
    return Row(f"{title}: still resident after {RETURN_SECONDS} s", "MiB", left, figure)
