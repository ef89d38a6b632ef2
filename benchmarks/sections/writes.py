"""A PATCH and then a GET that must show it, as a controller's reconcile loop does."""

import statistics
from collections.abc import Iterator

from benchmarks.jobs import Endpoint
from benchmarks.report import SIDECAR, Figure, Row, ratios
from benchmarks.rounds import column, interleave
from benchmarks.stage import Stage

_WRITES = 100


def run(stage: Stage) -> Iterator[Row]:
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
    yield Row(
        "Write, then read it back",
        "milliseconds at the median",
        times,
        Figure("times the apiserver's", ratios(times[SIDECAR], times["apiserver"])),
        f"Every read showed its write, and {hits} of {_WRITES * stage.rounds} were hits.",
    )
