"""A controller on a queue, against the same one on controller-runtime and kopf; and what a key costs.

It leaves many objects in the cluster, so it follows the other timed sections. The sizes follow --pods:
by default 2,000 parents, and queues of 10,000 and 100,000 keys.
"""

import statistics
from collections.abc import Iterator
from operator import itemgetter

import yaml

from benchmarks.checks import require
from benchmarks.controllers import programs
from benchmarks.controllers.convergence import WORKERS, Run, converge
from benchmarks.controllers.programs import GO_FUNCTION, GO_QUEUE, KOPF, PYTHON_QUEUE, RUNTIME, Program
from benchmarks.controllers.restart import converge_and_restart
from benchmarks.data.dataset import Read
from benchmarks.data.greetings import greeting_name, seed_greetings
from benchmarks.report import Figure, Row, progress, ratios
from benchmarks.rounds import column, interleave
from benchmarks.stage import Stage, cached
from tests.support.objects import crd, install_crd
from tests.support.sidecar import Sidecar
from tests.support.waiting import wait_until

_PODS_PER_PARENT = 5
_MORE_KEYS = 10
_KEYS_GROUP = "keys.example.com"
# "The same" allows this much for noise. Work that grew with the keys would show as 10.
_FLAT = 1.25
_OBJECTS_READ = 1000


def run(stage: Stage) -> Iterator[Row]:
    yield from _convergence(stage, stage.data.pods // _PODS_PER_PARENT)
    yield from _with_children(stage, stage.data.pods // _PODS_PER_PARENT)
    yield from _cost_of_a_key(stage, (stage.data.pods, stage.data.pods * _MORE_KEYS))


def _convergence(stage: Stage, parents: int) -> Iterator[Row]:
    contenders = programs.build()
    install_crd(stage.api, yaml.safe_load((programs.EXAMPLES / "crd.yaml").read_text()))
    progress(f"Converging {parents:,} parents with each")
    # The apiserver's first writes of a kind are slow, which would count against whoever went first.
    converge(stage, contenders[RUNTIME], parents // 10)
    runs = interleave(stage.rounds, contenders, lambda program: converge(stage, program, parents))

    times = column(runs, lambda run: run.seconds)
    title = f"Converge {parents:,} parents with {WORKERS} workers"
    yield Row(
        f"{title}, in Go",
        "seconds from launch",
        {name: times[name] for name in (GO_QUEUE, RUNTIME)},
        Figure("times controller-runtime's", ratios(times[GO_QUEUE], times[RUNTIME]), at_most=1.25),
        _where_time_went(runs, GO_QUEUE, RUNTIME),
    )
    yield Row(
        f"{title}, in Go, as a function",
        "seconds from launch",
        {name: times[name] for name in (GO_FUNCTION, RUNTIME)},
        Figure("times controller-runtime's", ratios(times[GO_FUNCTION], times[RUNTIME]), at_most=1),
        _where_time_went(runs, GO_FUNCTION),
    )
    behind_go = statistics.median(ratios(times[PYTHON_QUEUE], times[RUNTIME]))
    yield Row(
        f"{title}, in Python",
        "seconds from launch",
        {name: times[name] for name in (PYTHON_QUEUE, KOPF)},
        Figure("times as fast as kopf", ratios(times[KOPF], times[PYTHON_QUEUE]), at_least=3),
        f"{_where_time_went(runs, PYTHON_QUEUE, KOPF)}\n"
        f"  The Python worker took {behind_go:.2f} times controller-runtime's time.",
    )
    requests = column(runs, lambda run: run.requests)
    yield Row(
        "Requests to converge them, watches apart",
        "at the apiserver",
        requests,
        Figure("times controller-runtime's, Go worker", ratios(requests[GO_QUEUE], requests[RUNTIME])),
    )
    memory = column(runs, lambda run: run.memory / 2**20)
    yield Row(
        "Peak memory to converge them, sidecar and worker together",
        "MiB",
        memory,
        Figure("times controller-runtime's, Go worker", ratios(memory[GO_QUEUE], memory[RUNTIME])),
    )


def _with_children(stage: Stage, parents: int) -> Iterator[Row]:
    contenders = {
        GO_FUNCTION: Program((programs.in_go("function"),), on_queue=True, writes_in_done=True),
        RUNTIME: Program((programs.in_go("applying"),)),
    }
    progress(f"Converging {parents:,} parents of three children with each, and restarting it")
    both = interleave(stage.rounds, contenders, lambda program: converge_and_restart(stage, program, parents))
    for place, (verb, at_most) in enumerate([("Converge", 1), ("Restart with", 0.5)]):
        runs = column(both, itemgetter(place))
        title, note = f"{verb} {parents:,} parents of three children", _where_time_went(runs, *contenders)
        for unit, values in [
            ("seconds from launch", column(runs, lambda run: run.seconds)),
            ("requests, watches apart", column(runs, lambda run: run.requests)),
            ("peak MiB, sidecar and worker together", column(runs, lambda run: run.memory / 2**20)),
        ]:
            figure = Figure("times controller-runtime's", ratios(*values.values()), at_most=at_most)
            yield Row(title, unit, values, figure, note)
            at_most, note = None, ""


def _where_time_went(runs: dict[str, list[Run]], *names: str) -> str:
    def describe(name: str) -> str:
        starting = statistics.median(run.starting_seconds for run in runs[name])
        cpu = ", ".join(
            f"{part} {statistics.median(run.cpu_seconds[part] for run in runs[name]):.1f}"
            for part in runs[name][0].cpu_seconds
        )
        rest = statistics.median(run.seconds - run.starting_seconds for run in runs[name])
        return f"{name}: {starting:.1f} s to the first parent, then {rest:.1f} s. CPU seconds: {cpu}."

    return "\n  ".join(map(describe, names))


def _cost_of_a_key(stage: Stage, sizes: tuple[int, int]) -> Iterator[Row]:
    progress(f"Seeding {sum(sizes):,} keys")
    # Before the CRD exists, so that the apiserver loads them as a list and not one event at a time.
    for keys in sizes:
        seed_greetings(stage, _KEYS_GROUP, f"keys-{keys}", keys)
    install_crd(stage.api, crd(_KEYS_GROUP, "Greeting"))
    progress("Emptying the queues")
    results = interleave(stage.rounds, {f"{keys:,} keys": keys for keys in sizes}, lambda n: _empty(stage, n))

    claims, gets = column(results, lambda r: 1e6 * r["claim"]), column(results, lambda r: 1e6 * r["get"])
    few, many = results
    yield Row(
        f"A worker that does nothing, {few}",
        "sidecar CPU microseconds",
        {"a claim and its done": claims[few], "a GET hit": gets[few]},
        Figure("GET hits", ratios(claims[few], gets[few]), at_most=4),
    )
    yield Row(
        "A claim and its done, as the queue grows",
        "sidecar CPU microseconds",
        claims,
        Figure("times the smaller queue's", ratios(claims[many], claims[few]), at_most=_FLAT),
        f"With {many} that is {statistics.median(ratios(claims[many], gets[many])):.2f} GET hits.",
    )


def _empty(stage: Stage, keys: int) -> dict:
    namespace = f"keys-{keys}"
    source = {"resource": f"{_KEYS_GROUP}/v1/greetings", "namespaces": [namespace]}
    config = {"queues": [{"name": "keys", "for": source, "resync": "never"}]}
    collection = f"/apis/{_KEYS_GROUP}/v1/namespaces/{namespace}/greetings"
    names = map(greeting_name, range(0, keys, max(keys // _OBJECTS_READ, 1)))
    with Sidecar(stage.cluster.folder / "sidecar", stage.cluster.kubeconfig, config) as sidecar:
        wait_until(lambda: _queue(sidecar)["depth"] == keys, timeout=180, interval=0.2)
        result = stage.driver.run(
            "claims",
            endpoint=cached(sidecar),
            queue="keys",
            keys=keys,
            reads=[Read(f"{collection}/{name}", f'"{name}"') for name in names],
            connections=WORKERS,
            pid=sidecar.process.pid,
        )
        left = _queue(sidecar)
        require(left["depth"] == left["claimed"] == left["delayed"] == 0, f"The queue is not empty: {left}")
    return result


def _queue(sidecar: Sidecar) -> dict:
    return sidecar.get("/cachesvc/v1/queues").ok().json["items"][0]
