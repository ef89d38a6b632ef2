"""Sets the stage, runs the sections and reports."""

import argparse
import contextlib
import os
import platform
import resource
import signal
import sys
import tempfile
from collections.abc import Container, Iterable, Mapping
from pathlib import Path

from benchmarks import builds, chart, results
from benchmarks.arguments import LOAD, SCALE_FACTOR, SCALE_SECTIONS, SECTIONS, parse_arguments
from benchmarks.data.dataset import Dataset
from benchmarks.data.seeding import seeded_cluster
from benchmarks.jobs import Driver
from benchmarks.report import BenchmarkError, Row, print_row, print_summary, progress
from benchmarks.sections import load
from benchmarks.stage import Stage
from cachesvc.localcluster.binaries import ClusterError, version_of


def describe_cluster(binaries: Path) -> str:
    return ", ".join(f"{name} {version_of(binaries / name)}" for name in ("kube-apiserver", "etcd"))


def describe(stages: list[Stage]) -> str:
    stage = stages[0]
    return (
        f"{' and '.join(f'{s.data.pods:,}' for s in stages)} pods; "
        f"{describe_cluster(stage.cluster.binaries)}, "
        f"Python {platform.python_version()}, {len(os.sched_getaffinity(0))} shared cores. "
        f"Median and range of {stage.rounds} rounds, at {builds.describe_working_tree()}."
    )


def measure(caption: str, runs: Mapping[str, Iterable[Row]], options: argparse.Namespace) -> None:
    sections = []
    print(caption, flush=True)
    for name, rows in runs.items():
        progress(f"Measuring {name}")
        sections.append(section := results.Section(caption, []))
        for row in rows:
            print_row(row)
            section.rows.append(row)
        if options.results:
            results.save(options.results, name, section)
    print_summary([row for section in sections for row in section.rows])
    if options.chart:
        draw(kept(options.results) if options.results else sections, options.chart)
    progress("Done")


def kept(folder: Path, but: Container[str] = ()) -> list[results.Section]:
    return results.load(folder, [name for name in (*SECTIONS, LOAD, *SCALE_SECTIONS) if name not in but])


def report(options: argparse.Namespace) -> None:
    if not (sections := kept(options.results)):
        raise BenchmarkError(f"{options.results} holds no results.")
    for section in sections:
        print(f"\n{section.caption}")
        for row in section.rows:
            print_row(row)
    print_summary([row for section in sections for row in section.rows])
    if options.chart:
        draw(sections, options.chart)


def draw(sections: list[results.Section], file: Path) -> None:
    charted = [(row, section.caption) for section in sections for row in section.rows if row.charted]
    if not charted:
        raise BenchmarkError("--chart: these sections have nothing to draw.")
    rows, captions = zip(*charted, strict=True)
    file.write_text(chart.draw(list(rows), list(dict.fromkeys(captions))))


def hold(stages: list[Stage]) -> None:
    for stage in stages:
        print(f"{stage.data.pods:,} pods: --kubeconfig {stage.cluster.kubeconfig}", flush=True)
    progress("Ctrl-C stops the cluster")
    signal.pause()


def make_folder(option: str, path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BenchmarkError(f"{option}: cannot make the folder {path}: {error.strerror}") from error


def stage_and_run(options: argparse.Namespace) -> None:
    # What can be refused comes before what takes minutes.
    commits = dict.fromkeys(map(builds.resolve, options.against))
    for option, path in (("--data", options.data), ("--results", options.results)):
        if path:
            make_folder(option, path)
    if options.results and options.chart:
        kept(options.results, but=options.sections)  # The chart will need to read them.
    # Children inherit this, and the usual 1,024 files are too few for a thousand watchers.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    sizes = [options.pods, options.pods * SCALE_FACTOR] if options.scale else [options.pods]
    driver, build, earlier = Driver(), builds.working_tree(), tuple(map(builds.earlier, commits))
    with tempfile.TemporaryDirectory(prefix="cachesvc-bench-") as folder, contextlib.ExitStack() as stack:
        stages = []
        for data in map(Dataset, sizes):
            cluster = seeded_cluster(Path(folder, str(data.pods)), data, driver, options.data)
            stages.append(Stage(stack.enter_context(cluster), data, driver, options.rounds, build, earlier))
        if options.hold:
            hold(stages)
        else:
            measure(describe(stages), {name: run(*stages) for name, run in options.sections.items()}, options)


def run_load(options: argparse.Namespace) -> None:
    if options.results:
        make_folder("--results", options.results)
    binaries = load.binaries_for(options.load)
    caption = f"{describe_cluster(binaries)}. Rounds: {options.rounds}, at {builds.describe_working_tree()}."
    measure(caption, {LOAD: load.run(options.load, binaries)}, options)


def main() -> None:
    options = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if options.report:
            report(options)
        elif options.load:
            run_load(options)
        else:
            stage_and_run(options)
    except (BenchmarkError, ClusterError) as error:
        sys.exit(f"benchmark: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
