"""Repeats measurements so that drift in the machine falls on every contender alike."""

import statistics
from collections.abc import Callable, Mapping
from typing import TypeVar

Subject = TypeVar("Subject")
Value = TypeVar("Value")

# A shared core's speed moves by a third within seconds, which one turn a round would take for a result.
TURNS = 3


def interleave(
    rounds: int, contenders: Mapping[str, Subject], measure: Callable[[Subject], Value]
) -> dict[str, list[Value]]:
    """Measures each contender once a round. Each round starts with the next one."""
    names = list(contenders)
    samples: dict[str, list[Value]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(measure(contenders[name]))
    return samples


def averaged(samples: Mapping[str, list[float]], turns: int = TURNS) -> dict[str, list[float]]:
    """A value a round, from `interleave` of `turns` times the rounds."""
    return {
        name: [statistics.mean(values[first : first + turns]) for first in range(0, len(values), turns)]
        for name, values in samples.items()
    }


def column(samples: Mapping[str, list], pick: Callable[..., float]) -> dict[str, list[float]]:
    return {name: [pick(value) for value in values] for name, values in samples.items()}
