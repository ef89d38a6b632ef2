"""Compares the working tree with earlier commits that were measured in the same rounds."""

from benchmarks.report import SIDECAR, Figure, ratios
from benchmarks.stage import Stage

# The targets for gains were set against this commit. Against any other, the target is to be no worse.
_BASELINE = "c23c851cc6fb0eae4a4247276d42f2e9eca5b5dc"
# "No worse" allows this much for noise, or a commit would lose to itself half of the time.
_NOISE = 0.1


def as_rate(stage: Stage, samples: dict[str, list[float]], target: float | None = None) -> list[Figure]:
    """For samples of which more is better."""
    return [
        Figure(label, values, at_least=target if target and commit == _BASELINE else 1 - _NOISE)
        for commit, label, values in _ratios(stage, samples)
    ]


def as_cost(stage: Stage, samples: dict[str, list[float]], target: float | None = None) -> list[Figure]:
    return [
        Figure(label, values, at_most=target if target and commit == _BASELINE else 1 + _NOISE)
        for commit, label, values in _ratios(stage, samples)
    ]


def _ratios(stage: Stage, samples: dict[str, list[float]]) -> list[tuple[str, str, list[float]]]:
    return [
        (build.commit, f"times {build.commit[:7]}'s", ratios(samples[SIDECAR], samples[build.name]))
        for build in stage.earlier
    ]
