"""An operator whose parents have three children each: its first start, and then a restart.

Each operator gets a cluster of its own, so that none finds the other's Services and Deployments.
"""

import contextlib
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import yaml

from benchmarks.checks import require
from benchmarks.controllers.convergence import TIME_LIMIT, Run, count_requests, launch
from benchmarks.controllers.programs import EXAMPLES, Program
from benchmarks.data.greetings import seed_greetings
from benchmarks.report import BenchmarkError
from benchmarks.stage import Stage, cpu_seconds, peak_memory
from cachesvc.localcluster.cluster import LocalCluster
from cachesvc.localcluster.process import Process
from tests.support.objects import install_crd

_NAMESPACE = "parents"
_CHILDREN = {"v1/configmaps": "/api/v1", "v1/services": "/api/v1", "apps/v1/deployments": "/apis/apps/v1"}
_POLL = 0.02


def converge_and_restart(stage: Stage, program: Program, parents: int) -> tuple[Run, Run]:
    with (
        tempfile.TemporaryDirectory(dir=stage.cluster.folder) as folder,
        LocalCluster(Path(folder)) as cluster,
    ):
        stage = replace(stage, cluster=cluster)
        seed_greetings(stage, "example.com", _NAMESPACE, parents)
        install_crd(stage.api, yaml.safe_load((EXAMPLES / "crd.yaml").read_text()))
        first = _pass_over_all(stage, program, parents)
        _check(stage, parents)
        return first, _pass_over_all(stage, program, parents)


def _pass_over_all(stage: Stage, program: Program, parents: int) -> Run:
    resources = ("greetings", *(name.rpartition("/")[2] for name in _CHILDREN))
    requests = count_requests(stage, resources)
    servers = [stage.cluster.apiserver.pid, stage.cluster.etcd.pid]
    servers_before = sum(map(cpu_seconds, servers))
    sources = [{"resource": name, "namespaces": [_NAMESPACE]} for name in _CHILDREN]
    with contextlib.ExitStack() as stack:
        launched = time.monotonic()
        processes = launch(stage, program, _NAMESPACE, sources, stack)
        first, last = _await_passes(processes["controller"], parents)
        memory = sum(peak_memory(process.pid) for process in processes.values())
        cpu = {name: cpu_seconds(process.pid) for name, process in processes.items()}
        cpu["apiserver and etcd"] = sum(map(cpu_seconds, servers)) - servers_before
    return Run(last - launched, first - launched, count_requests(stage, resources) - requests, memory, cpu)


def _await_passes(controller: Process, parents: int) -> tuple[float, float]:
    """When the first parent had been reconciled, and when the last."""
    names, first, unfinished = set(), None, b""
    deadline = time.monotonic() + TIME_LIMIT
    with controller.log.open("rb") as log:
        while len(names) < parents:
            if not controller.running or time.monotonic() > deadline:
                progress = f"Only {len(names):,} of {parents:,} parents were reconciled."
                raise BenchmarkError(f"{progress} The controller's log ends:\n{controller.log_tail()}")
            time.sleep(_POLL)
            *lines, unfinished = (unfinished + log.read()).split(b"\n")
            names.update(line for line in lines if line.startswith(b"reconciled "))
            if names and first is None:
                first = time.monotonic()
    return first, time.monotonic()


def _check(stage: Stage, count: int) -> None:
    parents = stage.api.get(f"/apis/example.com/v1/namespaces/{_NAMESPACE}/greetings").ok().json["items"]
    with_status = {it["metadata"]["uid"] for it in parents if it.get("status") == {"observedGeneration": 1}}
    require(len(with_status) == count, f"Only {len(with_status):,} of {count:,} parents have their status.")
    for name, root in _CHILDREN.items():
        children = (
            stage.api.get(f"{root}/namespaces/{_NAMESPACE}/{name.rpartition('/')[2]}").ok().json["items"]
        )
        owners = sorted(each["metadata"]["ownerReferences"][0]["uid"] for each in children)
        require(owners == sorted(with_status), f"{count:,} parents have {len(owners):,} of {name}.")
