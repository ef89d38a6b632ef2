"""The writes of a controller's reconcile loop: one that it reads back, and one that changes nothing."""

import json
import statistics
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.data.dataset import Read
from benchmarks.data.widgets import API_VERSION
from benchmarks.jobs import Endpoint
from benchmarks.report import SIDECAR, Figure, Row, ratios
from benchmarks.rounds import column, interleave
from benchmarks.stage import WIDGET_RESOURCE, Stage, cached
from benchmarks.throughput import Contender, Pace, rates

_WRITES = 100
_PROGRAM = "applier"


def run(stage: Stage) -> Iterator[Row]:
    yield _read_back(stage)
    yield _skipped(stage)


def _read_back(stage: Stage) -> Row:
    paths = stage.data.write_paths(_WRITES)
    with stage.sidecar() as sidecar, stage.kubectl_proxy() as proxy:
        contenders = {
            SIDECAR: Endpoint(sidecar.url),
            "apiserver": stage.apiserver,
            "kubectl proxy": proxy.endpoint,
        }
        results = interleave(
            stage.rounds, contenders, lambda to: stage.driver.run("roundtrip", endpoint=to, paths=paths)
        )
    times = column(results, lambda result: 1000 * statistics.median(result["times"]))
    hits = sum(result["hits"] for result in results[SIDECAR])
    return Row(
        "Write, then read it back",
        "milliseconds at the median",
        times,
        Figure("times the apiserver's", ratios(times[SIDECAR], times["apiserver"])),
        f"Every read showed its write, and {hits} of {_WRITES * stage.rounds} were hits.",
    )


def _skipped(stage: Stage) -> Row:
    def applied(read: Read) -> Read:
        item = stage.api.get(read.path).ok().json
        body = {name: item[name] for name in ("apiVersion", "kind", "spec")}
        body["metadata"] = {name: item["metadata"][name] for name in ("name", "namespace", "labels")}
        path = f"{read.path}?fieldManager=bench&force=true"
        stage.api.patch(path, body, "application/apply-patch+yaml").ok()
        return replace(read, path=path, apply=json.dumps(body))

    applies = [applied(read) for read in stage.data.get_widget()[:_WRITES]]
    with stage.sidecar({"resource": WIDGET_RESOURCE, "unchangedWrites": "skip"}) as sidecar:
        contenders = {
            SIDECAR: Contender(replace(cached(sidecar), agent=_PROGRAM), applies),
            "apiserver": Contender(stage.apiserver, applies),
        }
        # Only a program that watches an object has its writes skipped.
        with sidecar.watch(f"/apis/{API_VERSION}/widgets?watch=1", {"User-Agent": _PROGRAM}) as watch:
            watch.wait_for(stage.data.widgets)
            answers, note = rates(stage, contenders, Pace(turns=3, seconds=0.3))
    figure = Figure("times the apiserver's", ratios(*answers.values()), at_least=3)
    return Row("An apply that changes nothing", "answers a second", answers, figure, note)
