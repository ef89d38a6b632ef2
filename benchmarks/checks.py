"""Holds the sidecar's answers against the apiserver's before they are timed."""

import msgspec

from benchmarks.report import BenchmarkError
from benchmarks.stage import Stage
from tests.support.client import Response
from tests.support.sidecar import Sidecar


def require(condition: object, problem: str) -> None:
    if not condition:
        raise BenchmarkError(problem)


def same_answer(stage: Stage, sidecar: Sidecar, path: str, reference: str | None = None) -> int:
    """Requires a hit that equals the apiserver's answer to `reference`. Returns how many objects it holds."""
    answer = sidecar.get(path).ok()
    require(answer.outcome == "hit", f"GET {path} was not a hit: {answer.outcome}")
    objects = _objects(answer)
    expected = _objects(stage.api.get(reference or path).ok())
    require(objects == expected, f"The answer to {path} differs from the apiserver's.")
    return len(objects)


def holds_all_pods(stage: Stage, name: str, count: int) -> None:
    require(count == stage.data.pods, f"{name} has {count:,} pods, not {stage.data.pods:,}.")


def _objects(response: Response) -> list[dict]:
    # A list's own version is left out: the apiserver's is the cluster's, which runs ahead of any informer.
    body = msgspec.json.decode(response.body)
    return body.get("items", [body])
