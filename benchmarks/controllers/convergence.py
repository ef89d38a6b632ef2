"""One run of one controller, from its launch until every parent has its child and its status."""

import contextlib
import tempfile
import time
import uuid
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.builds import ROOT
from benchmarks.checks import require
from benchmarks.controllers.programs import Program
from benchmarks.data.greetings import seed_greetings
from benchmarks.report import BenchmarkError
from benchmarks.stage import Stage, cpu_seconds, peak_memory
from cachesvc.localcluster.process import Process
from tests.support.sidecar import Sidecar, isolated_env
from tests.support.waiting import wait_until

WORKERS = 8
TIME_LIMIT = 600
_POLL = 0.02
_RESOURCES = ("greetings", "configmaps")


@dataclass(frozen=True)
class Run:
    seconds: float
    starting_seconds: float  # Until the first parent had converged.
    requests: float
    memory: int
    cpu_seconds: dict[str, float]


def converge(stage: Stage, program: Program, parents: int) -> Run:
    namespace = f"converge-{uuid.uuid4().hex[:8]}"
    greetings = f"/apis/example.com/v1/namespaces/{namespace}/greetings"
    seed_greetings(stage, "example.com", namespace, parents)
    wait_until(
        lambda: len(stage.api.get(f"{greetings}?resourceVersion=0").ok().names) == parents, interval=0.2
    )
    version = stage.api.get(f"{greetings}?limit=1").ok().version
    requests = count_requests(stage, _RESOURCES)
    servers = [stage.cluster.apiserver.pid, stage.cluster.etcd.pid]
    servers_before = sum(map(cpu_seconds, servers))
    # The other two believe their caches too, when those lack a child.
    sources = [{"resource": "v1/configmaps", "notFound": "trust", "namespaces": [namespace]}]
    with contextlib.ExitStack() as stack:
        events = stack.enter_context(contextlib.closing(_events(stage, greetings, version)))
        launched = time.monotonic()
        processes = launch(stage, program, namespace, sources, stack)
        first, last = _await_statuses(events, parents, processes["controller"])
        memory = sum(peak_memory(process.pid) for process in processes.values())
        cpu = {name: cpu_seconds(process.pid) for name, process in processes.items()}
        cpu["apiserver and etcd"] = sum(map(cpu_seconds, servers)) - servers_before
    requests = count_requests(stage, _RESOURCES) - requests
    _check(stage, greetings, f"/api/v1/namespaces/{namespace}/configmaps", parents)
    return Run(last - launched, first - launched, requests, memory, cpu)


def launch(
    stage: Stage, program: Program, namespace: str, sources: list[dict], stack: contextlib.ExitStack
) -> dict[str, Process]:
    """`sources` are those of a queue's children."""
    folder, processes = Path(tempfile.mkdtemp(dir=stage.cluster.folder)), {}
    env = isolated_env(folder, NAMESPACE=namespace, WORKERS=str(WORKERS), PYTHONPATH=str(ROOT))
    if program.on_queue:
        scope = {"namespaces": [namespace]}
        queue = {
            "name": "greetings",
            "for": {"resource": "example.com/v1/greetings", "predicate": "generation", **scope},
            "children" if program.writes_in_done else "owns": sources,
        }
        config = {"allowWrites": True, "queues": [queue]}
        sidecar = stack.enter_context(Sidecar(folder, stage.cluster.kubeconfig, config))
        processes["sidecar"], env["CACHESVC_URL"] = sidecar.process, sidecar.url
    else:
        env["KUBECONFIG"] = str(stage.cluster.kubeconfig)
    scope_flags = [program.namespace_flag, namespace] if program.namespace_flag else []
    processes["controller"] = Process([*program.command, *scope_flags], folder / "controller.log", env)
    stack.callback(processes["controller"].stop)
    return processes


def _events(stage: Stage, path: str, version: int | str) -> Iterator[list[dict]]:
    """The objects that have changed, at each poll. It resumes, as the apiserver may drop a busy watch."""
    while True:
        with stage.api.watch(f"{path}?watch=1&resourceVersion={version}") as watch:
            seen = 0
            while not watch.ended or seen < len(watch.events):
                time.sleep(_POLL)
                objects = [event["object"] for event in watch.events[seen:]]
                seen += len(objects)
                for each in objects:
                    require(each["kind"] == "Greeting", f"The benchmark's own watch failed: {each}")
                    version = each["metadata"]["resourceVersion"]
                yield objects
        yield []


def _await_statuses(events: Iterator[list[dict]], parents: int, controller: Process) -> tuple[float, float]:
    """When the first parent had its status, and when the last."""
    converged, first = set(), None
    deadline = time.monotonic() + TIME_LIMIT
    while len(converged) < parents:
        if not controller.running or time.monotonic() > deadline:
            progress = f"Only {len(converged):,} of {parents:,} parents converged."
            raise BenchmarkError(f"{progress} The controller's log ends:\n{controller.log_tail()}")
        converged.update(parent["metadata"]["name"] for parent in next(events) if _has_status(parent))
        if converged and first is None:
            first = time.monotonic()
    return first, time.monotonic()


def _has_status(parent: dict) -> bool:
    return parent.get("status", {}).get("observedGeneration") == parent["metadata"]["generation"]


def _check(stage: Stage, greetings: str, configmaps: str, count: int) -> None:
    parents = stage.api.get(greetings).ok().json["items"]
    children = {item["metadata"]["name"]: item for item in stage.api.get(configmaps).ok().json["items"]}
    require(
        len(parents) == len(children) == count, f"{len(parents):,} parents have {len(children):,} children."
    )
    for parent in parents:
        name, uid = parent["metadata"]["name"], parent["metadata"]["uid"]
        child = children.get(name, {"metadata": {}})
        owners = [(each["uid"], each["controller"]) for each in child["metadata"].get("ownerReferences", [])]
        is_right = _has_status(parent) and child.get("data") == parent["spec"] and owners == [(uid, True)]
        require(is_right, f"{name} has not converged: {parent}, {child}")


def count_requests(stage: Stage, resources: Container[str]) -> float:
    """The apiserver's own count, for these resources. It counts a watch late, so those are left out."""
    lines = stage.api.get("/metrics").ok().body.decode().splitlines()
    text = "\n".join(line for line in lines if line.startswith("apiserver_request_total{"))
    return sum(
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.labels["resource"] in resources and sample.labels["verb"] != "WATCH"
    )
