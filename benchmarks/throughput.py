"""How many answers a second each of several servers gives."""

import statistics
from dataclasses import dataclass

from benchmarks.data.dataset import Read
from benchmarks.jobs import Endpoint
from benchmarks.report import SIDECAR, number
from benchmarks.rounds import averaged, column, interleave
from benchmarks.stage import Stage

CONNECTIONS = 16
# A server that takes longer than this for one answer is kept busy by two connections, and more only queue.
_SLOW_SECONDS = 0.02
# Above this share of its core, the load generator may be what sets the rate.
_SATURATED = 0.9


@dataclass(frozen=True)
class Contender:
    endpoint: Endpoint
    reads: list[Read]


@dataclass(frozen=True)
class Pace:
    turns: int  # In each round.
    seconds: float  # For each turn.
    connections: int = CONNECTIONS


def rates(stage: Stage, contenders: dict[str, Contender], pace: Pace) -> tuple[dict[str, list[float]], str]:
    """Answers a second, and a note on whether the load generator kept up with the sidecar."""

    def plan(contender: Contender) -> tuple[Endpoint, list[Read], int]:
        warm_up = stage.driver.load(contender.endpoint, contender.reads, seconds=0.1)
        most = 2 if 1 / warm_up["rate"] > _SLOW_SECONDS else CONNECTIONS
        return contender.endpoint, contender.reads, min(most, pace.connections)

    plans = {name: plan(contender) for name, contender in contenders.items()}
    results = interleave(pace.turns * stage.rounds, plans, lambda p: stage.driver.load(*p, pace.seconds))
    busy, size = (statistics.median(each[name] for each in results[SIDECAR]) for name in ("busy", "size"))
    doubt = ", so it may have held cachesvc back" if busy > _SATURATED else ""
    note = (
        f"URLs: {len(contenders[SIDECAR].reads):,}. An answer is {number(size / 1e3)} KB. "
        f"The load generator used {busy:.0%} of a core{doubt}."
    )
    return averaged(column(results, lambda result: result["rate"]), pace.turns), note
