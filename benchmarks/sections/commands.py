"""How long each command takes from start to exit, and `inject` on a long stream."""

import json
import subprocess
import time
from collections.abc import Iterator
from functools import partial

import yaml

from benchmarks.checks import require
from benchmarks.data.dataset import PODS_PER_NAMESPACE, namespace_of
from benchmarks.data.workloads import workload
from benchmarks.report import Figure, Row, ratios
from benchmarks.rounds import interleave
from benchmarks.stage import POD_RESOURCE, Stage
from tests.support.sidecar import Sidecar, isolated_env

PODS_NEEDED = 2 * PODS_PER_NAMESPACE
_FEW_PODS = {"resource": POD_RESOURCE, "namespaces": [namespace_of(0)]}
_CONFIG = {"resources": ["v1/configmaps"], "queues": [{"name": "pods", "for": _FEW_PODS}]}
_IMAGE = "cachesvc:bench"
_MB = 1_000_000
_TIME_LIMIT = 300


def run(stage: Stage) -> Iterator[Row]:
    folder = stage.cluster.folder / "commands"
    with Sidecar(folder, stage.cluster.kubeconfig, _CONFIG) as sidecar:
        sidecar.wait_ready()
        yield _start_up(stage, sidecar)
    yield _long_stream(stage)


def _start_up(stage: Stage, sidecar: Sidecar) -> Row:
    """`serve` is timed with the footprint, and `demo` would time an apiserver's start."""
    url, config = ("--url", sidecar.url), ("--config", _config_file(stage))
    cluster = (*config, "--kubeconfig", str(stage.cluster.kubeconfig))
    _, _, _, _, namespace, _, name = stage.data.pod(0).path.split("/")
    commands = [
        ("--version",),
        ("kubeconfig", *url),
        ("wait", *url),
        ("status", *url),
        ("suggest", *url),
        ("explain", "pods", f"{namespace}/{name}", *url),
        ("verify", *url),
        ("rbac", *config, "--service-account", "default/bench"),
        ("check", *cluster),
        ("run", *cluster, "--", "true"),
    ]
    works = {command[0]: partial(_run, stage, *command) for command in commands}
    works["inject"] = partial(_inject, stage, _deployment(0), 1)
    times = interleave(stage.rounds, works, lambda work: 1000 * work()[0])
    figure = Figure("ms for the slowest", list(map(max, *times.values())))
    return Row("A command, from start to exit", "milliseconds", times, figure, "On small inputs.")


def _long_stream(stage: Stage) -> Row:
    streams = {f"{size} MB": _stream(size * _MB) for size in (2, 20)}
    times = interleave(stage.rounds, streams, lambda stream: _inject(stage, *stream)[0])
    figure = Figure(
        "times as long for each MB",
        [each / 10 for each in ratios(times["20 MB"], times["2 MB"])],
        at_most=1.25,
    )
    return Row("inject on a long stream", "seconds", times, figure, "One manifest in ten is a Deployment.")


def _stream(size: int) -> tuple[str, int]:
    """Manifests, and how many are Deployments. In a large chart, most of the text is no workload."""
    template = _deployment(1).replace("kind: Deployment", "kind: Widget").replace("apps/v1", "example.com/v1")
    others = [template.replace(workload(1, "default").name, f"other-{number}") for number in range(9)]
    count = size // (10 * len(template))
    return "".join(
        _deployment(n) + "".join(others).replace("other-", f"other-{n}-") for n in range(count)
    ), count


def _deployment(number: int) -> str:
    each = workload(number, "default")
    template = {"metadata": {"labels": each.labels, "annotations": each.annotations}, "spec": each.spec}
    spec = {"selector": {"matchLabels": dict(each.labels)}, "template": template}
    manifest = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": each.name}, "spec": spec}
    return yaml.safe_dump(manifest, explicit_start=True)


def _inject(stage: Stage, manifests: str, workloads: int) -> tuple[float, str]:
    seconds, output = _run(
        stage, "inject", "--config", _config_file(stage), "--image", _IMAGE, given=manifests
    )
    require(
        output.count(_IMAGE) == workloads, f"inject added {output.count(_IMAGE)} sidecars, not {workloads}."
    )
    return seconds, output


def _config_file(stage: Stage) -> str:
    file = stage.cluster.folder / "commands.yaml"
    file.write_text(json.dumps({"resources": _CONFIG["resources"]}))
    return str(file)


def _run(stage: Stage, *arguments: str, given: str = "") -> tuple[float, str]:
    command, env, start = (
        [*stage.build.command, *arguments],
        isolated_env(stage.cluster.folder),
        time.monotonic(),
    )
    done = subprocess.run(command, input=given, env=env, capture_output=True, text=True, timeout=_TIME_LIMIT)
    require(done.returncode == 0, f"cachesvc {arguments[0]} exited {done.returncode}: {done.stderr[-2000:]}")
    return time.monotonic() - start, done.stdout
