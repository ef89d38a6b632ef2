"""Results, their targets, and how they are printed."""

import math
import statistics
import sys
import time
from dataclasses import dataclass, field

SIDECAR = "cachesvc"
EARLIER = f"{SIDECAR} at"
_STARTED = time.monotonic()


class BenchmarkError(Exception):
    """The run cannot go on, or an answer was wrong."""


@dataclass(frozen=True)
class Figure:
    """What a row comes to in each round, and the bound that its median should keep."""

    label: str
    values: list[float]
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool | None:
        median = statistics.median(self.values)
        if self.at_least is not None:
            return median >= self.at_least
        return None if self.at_most is None else median <= self.at_most

    @property
    def margin(self) -> float:
        """How many times better than its target it is. Below 1 it is missed."""
        median = statistics.median(self.values)
        more, less = (self.at_most, median) if self.at_least is None else (median, self.at_least)
        return more / less if less > 0 else math.inf if self.met else 0

    @property
    def verdict(self) -> str:
        if self.met is None:
            return "no target"
        bound = f"at most {self.at_most:g}" if self.at_least is None else f"at least {self.at_least:g}"
        return f"target {bound}: {'met' if self.met else 'MISSED'}"


@dataclass(frozen=True)
class Row:
    title: str
    unit: str
    samples: dict[str, list[float]]  # For each contender, one value a round.
    figure: Figure
    note: str = ""
    charted: bool = False
    against: list[Figure] = field(default_factory=list)  # One for each earlier commit.

    @property
    def figures(self) -> list[Figure]:
        return [self.figure, *self.against]


def ratios(numerators: list[float], denominators: list[float]) -> list[float]:
    """Round by round, since values taken moments apart share the machine's mood."""
    return [a / b if b > 0 else math.inf for a, b in zip(numerators, denominators, strict=True)]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def spread(values: list[float]) -> str:
    extent = f"  ({number(min(values))} to {number(max(values))})" if len(values) > 1 else ""
    return f"{number(statistics.median(values)):>9}{extent}"


def print_row(row: Row) -> None:
    lines = [f"\n{row.title}, {row.unit}"]
    lines += [f"  {name:<46}{spread(values)}" for name, values in row.samples.items()]
    lines += [f"  {'= ' + each.label:<46}{spread(each.values):<32}{each.verdict}" for each in row.figures]
    if row.note:
        lines.append(f"  {row.note}")
    print("\n".join(lines), flush=True)


def print_summary(rows: list[Row]) -> None:
    judged = [(row, figure) for row in rows for figure in row.figures if figure.met is not None]
    met = sum(bool(figure.met) for _, figure in judged)
    print(f"\n{met} of {len(judged)} targets met; every check passed. Ratios to the target, worst first:")
    for row, figure in sorted(judged, key=lambda pair: pair[1].margin):
        result = f"{number(statistics.median(figure.values))} {figure.label}"
        print(f"{figure.margin:7.2f}  {row.title}: {result}; {figure.verdict}")


def progress(message: str) -> None:
    print(f"[{time.monotonic() - _STARTED:4.0f} s] {message}", file=sys.stderr, flush=True)
