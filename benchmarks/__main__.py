"""The command line."""

import argparse
import contextlib
import json
import os
import platform
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import chart
from benchmarks.data.dataset import PODS_PER_NAMESPACE, Dataset
from benchmarks.data.seeding import seeded_cluster
from benchmarks.jobs import Driver
from benchmarks.report import BenchmarkError, print_row, print_summary, progress
from benchmarks.sections import (
    events,
    footprint,
    informers,
    memory,
    queues,
    reads,
    scale,
    stalls,
    tenants,
    writes,
)
from benchmarks.stage import Stage
from cachesvc.localcluster.binaries import ClusterError

# Sections that write come last, so that the others see the pods as seeded.
_SECTIONS = {
    "reads": reads.run,
    "footprint": footprint.run,
    "stalls": stalls.run,
    "events": events.run,
    "writes": writes.run,
    "informers": informers.run,
    "queues": queues.run,
    "tenants": tenants.run,
    # It measures no time, so what the others leave behind does not matter to it.
    "memory": memory.run,
}
_SCALE_SECTIONS = {"footprint": scale.footprint, "serving": scale.serving}
_SCALE_FACTOR = 10
_PODS = 10_000
_FEWER_PODS = {"memory": memory.PODS_NEEDED, "tenants": tenants.PODS_NEEDED}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measures cachesvc on a real local apiserver. Needs Linux and Go. "
        "Exits 1 on a wrong answer or a miss, but not on a missed target.",
    )
    add = parser.add_argument
    choices = f"{', '.join(_SECTIONS)}; with --scale: {', '.join(_SCALE_SECTIONS)}"
    add("--only", action="append", metavar="SECTION", help=f"run just this section (repeatable): {choices}")
    add(
        "--pods",
        type=int,
        metavar="N",
        help=f"pods in the cluster (default: {_PODS}, or fewer if the sections need fewer)",
    )
    add("--rounds", type=int, default=3, metavar="N", help="times to measure each (default: %(default)s)")
    add("--scale", action="store_true", help=f"compare with a cluster of {_SCALE_FACTOR} times as many pods")
    add("--data", type=Path, metavar="DIR", help="keep the seeded etcd data here, and reuse it")
    add("--chart", type=Path, metavar="FILE", help="draw the results as an SVG")
    add("--hold", action="store_true", help="measure nothing: keep the seeded cluster up, for profiling")
    options = parser.parse_args()
    sections = _SCALE_SECTIONS if options.scale else _SECTIONS
    if unknown := set(options.only or ()) - set(sections):
        parser.error(f"no section is called {min(unknown)}. Choose from {choices}")
    if options.pods is None:
        options.pods = max(_FEWER_PODS.get(name, _PODS) for name in options.only or sections)
    if options.pods < 2 * PODS_PER_NAMESPACE or options.pods % PODS_PER_NAMESPACE:
        parser.error(f"--pods takes a multiple of {PODS_PER_NAMESPACE}, from {2 * PODS_PER_NAMESPACE}")
    if options.rounds < 1:
        parser.error("--rounds takes 1 or more")
    if options.chart and not options.chart.parent.is_dir():
        parser.error(f"--chart: there is no folder {options.chart.parent}")
    if sys.platform != "linux":
        parser.error("memory and CPU time are read in ways that only Linux offers")
    options.sections = {name: run for name, run in sections.items() if name in (options.only or sections)}
    return options


def describe(stages: list[Stage]) -> str:
    stage = stages[0]
    apiserver = json.loads(stage.cluster.request("GET", "/version")[1])["gitVersion"]
    etcd = subprocess.check_output([stage.cluster.binaries / "etcd", "--version"], text=True).split()[2]
    return (
        f"{' and '.join(f'{s.data.pods:,}' for s in stages)} pods; kube-apiserver {apiserver}, etcd {etcd}, "
        f"Python {platform.python_version()}, {len(os.sched_getaffinity(0))} shared cores. "
        f"Median and range of {stage.rounds} rounds."
    )


def measure(stages: list[Stage], options: argparse.Namespace) -> None:
    caption, rows = describe(stages), []
    print(caption, flush=True)
    for name, run in options.sections.items():
        progress(f"Measuring {name}")
        for row in run(*stages):
            print_row(row)
            rows.append(row)
    print_summary(rows)
    if options.chart:
        options.chart.write_text(chart.draw([row for row in rows if row.charted], caption))
    progress("Done")


def hold(stages: list[Stage]) -> None:
    for stage in stages:
        print(f"{stage.data.pods:,} pods: --kubeconfig {stage.cluster.kubeconfig}", flush=True)
    progress("Ctrl-C stops the cluster")
    signal.pause()


def main() -> None:
    options = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Children inherit this, and the usual 1,024 files are too few for a thousand watchers.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    sizes = [options.pods, options.pods * _SCALE_FACTOR] if options.scale else [options.pods]
    try:
        driver = Driver()
        with tempfile.TemporaryDirectory(prefix="cachesvc-bench-") as folder, contextlib.ExitStack() as stack:
            stages = []
            for data in map(Dataset, sizes):
                cluster = seeded_cluster(Path(folder, str(data.pods)), data, driver, options.data)
                stages.append(Stage(stack.enter_context(cluster), data, driver, options.rounds))
            if options.hold:
                hold(stages)
            else:
                measure(stages, options)
    except (BenchmarkError, ClusterError) as error:
        sys.exit(f"benchmark: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
