"""The command line, and the sections that it can name."""

import argparse
import sys
from pathlib import Path

from benchmarks.data.dataset import PODS_PER_NAMESPACE
from benchmarks.sections import (
    commands,
    events,
    footprint,
    forwarding,
    informers,
    load,
    memory,
    queues,
    reads,
    scale,
    stalls,
    tenants,
    writes,
)
from cachesvc.kube.durations import parse_duration

# Sections that write come last, so that the others see the pods as seeded.
SECTIONS = {
    "reads": reads.run,
    "other-reads": reads.run_others,
    "commands": commands.run,
    "footprint": footprint.run,
    "stalls": stalls.run,
    "events": events.run,
    "writes": writes.run,
    "forwarding": forwarding.run,
    "informers": informers.run,
    "queues": queues.run,
    "tenants": tenants.run,
    # It measures no time, so what the others leave behind does not matter to it.
    "memory": memory.run,
}
SCALE_SECTIONS = {"growth": scale.growth, "crowds": scale.crowds}
# It has clusters of its own, and runs only when it is named.
LOAD = "load"
SCALE_FACTOR = 10
_PODS = 10_000
_FEWER_PODS = {"commands": commands.PODS_NEEDED, "memory": memory.PODS_NEEDED, "tenants": tenants.PODS_NEEDED}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measures cachesvc on a real local apiserver. Needs Linux and Go. "
        "Exits 1 on a wrong answer or a miss, but not on a missed target.",
    )
    add = parser.add_argument
    choices = f"{', '.join(SECTIONS)}, {LOAD}; with --scale: {', '.join(SCALE_SECTIONS)}"
    add("--only", action="append", metavar="SECTION", help=f"run just this section (repeatable): {choices}")
    add(
        "--pods",
        type=int,
        metavar="N",
        help=f"pods in the cluster, a multiple of {PODS_PER_NAMESPACE}. The targets are set for the default: "
        f"{_PODS}, or fewer if the sections need fewer",
    )
    add("--rounds", type=int, metavar="N", help=f"times to measure each (default: 3, and 1 for {LOAD})")
    add("--scale", action="store_true", help=f"compare with a cluster of {SCALE_FACTOR} times as many pods")
    add(
        "--against",
        action="append",
        default=[],
        metavar="COMMIT",
        help="measure this commit in the same rounds as the working tree (repeatable)",
    )
    add("--data", type=Path, metavar="DIR", help="keep the seeded etcd data here, and reuse it")
    add("--results", type=Path, metavar="DIR", help="keep each section's results here, replacing its last")
    add("--report", action="store_true", help="measure nothing: print all that --results has kept")
    add("--chart", type=Path, metavar="FILE", help="draw the results as an SVG, with those that were kept")
    add("--hold", action="store_true", help="measure nothing: keep the seeded cluster up, for profiling")
    add = parser.add_argument_group(
        f"with --only {LOAD}, which counts the requests in the audit log"
    ).add_argument
    add(
        "--program",
        action="append",
        choices=load.SUBJECTS,
        metavar="NAME",
        help=f"measure just this (repeatable): {', '.join(load.SUBJECTS)}",
    )
    add(
        "--idle",
        default="10m",
        metavar="DURATION",
        help="how long the controllers idle (default: %(default)s)",
    )
    add(
        "--parents",
        type=int,
        default=1000,
        metavar="N",
        help="of the applying operator (default: %(default)s)",
    )
    options = parser.parse_args()
    if sys.platform != "linux":
        parser.error("memory and CPU time are read in ways that only Linux offers")
    if options.rounds is None:
        options.rounds = 1 if LOAD in (options.only or ()) else 3
    if options.rounds < 1:
        parser.error("--rounds takes 1 or more")
    options.load = _load_plan(parser, options)
    if options.load:
        return options
    sections = SCALE_SECTIONS if options.scale else SECTIONS
    if unknown := set(options.only or ()) - set(sections):
        name = min(unknown)
        if name in SECTIONS | SCALE_SECTIONS:
            parser.error(f"the section {name} runs only {'without' if options.scale else 'with'} --scale")
        parser.error(f"no section is called {name}. Choose from {choices}")
    if options.pods is None:
        options.pods = max(_FEWER_PODS.get(name, _PODS) for name in options.only or sections)
    if options.pods < 2 * PODS_PER_NAMESPACE or options.pods % PODS_PER_NAMESPACE:
        parser.error(f"--pods takes a multiple of {PODS_PER_NAMESPACE}, from {2 * PODS_PER_NAMESPACE}")
    if options.chart and not options.chart.parent.is_dir():
        parser.error(f"--chart: there is no folder {options.chart.parent}")
    if options.chart and options.chart.is_dir():
        parser.error(f"--chart takes a file, and {options.chart} is a folder")
    if options.report and not options.results:
        parser.error("--report needs --results")
    if options.report and options.only:
        parser.error("--report prints every section that was kept, so it takes no --only")
    options.sections = {name: run for name, run in sections.items() if name in (options.only or sections)}
    return options


def _load_plan(parser: argparse.ArgumentParser, options: argparse.Namespace) -> load.Plan | None:
    def given(*names: str) -> list[str]:
        return [name for name in names if getattr(options, name) != parser.get_default(name)]

    if LOAD not in (options.only or ()):
        for name in given("program", "idle", "parents"):
            parser.error(f"--{name} needs --only {LOAD}")
        return None
    if set(options.only) != {LOAD}:
        parser.error(f"the section {LOAD} has clusters of its own, so it runs alone")
    for name in given("pods", "scale", "against", "data", "report", "chart", "hold"):
        parser.error(f"the section {LOAD} takes no --{name}")
    if options.parents < 1:
        parser.error("--parents takes 1 or more")
    try:
        idle_seconds = parse_duration(options.idle)
    except ValueError as error:
        parser.error(f"--idle: {error}")
    return load.Plan(
        list(dict.fromkeys(options.program or load.SUBJECTS)), idle_seconds, options.parents, options.rounds
    )
