"""What a watch costs, and how late it is, beside watches on the apiserver."""

import statistics
from collections.abc import Iterator

from benchmarks.against import as_cost, as_rate
from benchmarks.data.dataset import PODS
from benchmarks.jobs import Endpoint
from benchmarks.report import SIDECAR, Figure, Row, ratios
from benchmarks.rounds import TURNS, averaged, column, interleave
from benchmarks.stage import Stage, cached, with_query
from tests.support.sidecar import Sidecar

BUSY_WRITES, BUSY_INTERVAL = 300, 0.01
_SPARSE_WRITES, _SPARSE_INTERVAL = 25, 0.1
_WATCHERS, _FAN_OUT_WRITES = 100, 200


def run(stage: Stage) -> Iterator[Row]:
    with stage.sidecars() as sidecars:
        yield _fan_out(stage, sidecars, BUSY_INTERVAL, f"at {1 / BUSY_INTERVAL:.0f} writes a second")
        yield _fan_out(stage, sidecars, 0, "with writes back to back")
    yield _delay(stage)


def watchers(stage: Stage, endpoint: Endpoint, paths: list[str], idle: bool = False) -> list[dict]:
    """Watches that start now, with no initial events."""
    query = f"watch=1&resourceVersion={stage.version()}"
    return [{"endpoint": endpoint, "path": with_query(path, query), "idle": idle} for path in paths]


def write_to(
    stage: Stage, audience: list[dict], pid: int, count: int = BUSY_WRITES, interval: float = BUSY_INTERVAL
) -> dict:
    """Patches pods on the apiserver. Gives the `cpu` that `pid` used, and each watcher's `arrivals`."""
    paths = stage.data.write_paths(count)
    return stage.driver.run(
        "events", writer=stage.apiserver, paths=paths, interval=interval, watchers=audience, pid=pid
    )


def _fan_out(stage: Stage, sidecars: dict[str, Sidecar], interval: float, pace: str) -> Row:
    def cpu(case: tuple[Endpoint, int, int]) -> float:
        endpoint, count, pid = case
        audience = watchers(stage, endpoint, [PODS] * count)
        return write_to(stage, audience, pid, _FAN_OUT_WRITES, interval)["cpu"]

    apiserver = stage.cluster.apiserver.pid
    cases = {name: (cached(each), _WATCHERS, each.process.pid) for name, each in sidecars.items()} | {
        "apiserver": (stage.apiserver, _WATCHERS, apiserver),
        "writes alone": (stage.apiserver, 0, apiserver),
    }
    used = averaged(interleave(TURNS * stage.rounds, cases, cpu))
    # The apiserver is not charged for the writes. The sidecar is charged for everything, storing included.
    pairs = zip(used["apiserver"], used.pop("writes alone"), strict=True)
    used["apiserver"] = [both - writes for both, writes in pairs]
    deliveries = [_FAN_OUT_WRITES * _WATCHERS] * stage.rounds
    rates = {name: ratios(deliveries, seconds) for name, seconds in used.items()}
    return Row(
        f"Events to {_WATCHERS} watchers, {pace}",
        "deliveries for each CPU second",
        rates,
        Figure("times the apiserver's", ratios(rates[SIDECAR], rates["apiserver"]), at_least=3),
        f"{_FAN_OUT_WRITES} writes, from one client.",
        charted=True,
        against=as_rate(stage, rates),
    )


def _delay(stage: Stage) -> Row:
    def delays(each: Stage) -> list[float]:
        # Alone, since another sidecar would want a core for the same event at the same moment.
        with each.sidecar() as sidecar:
            pair = watchers(stage, stage.apiserver, [PODS]) + watchers(stage, cached(sidecar), [PODS])
            result = write_to(stage, pair, sidecar.process.pid, _SPARSE_WRITES, _SPARSE_INTERVAL)
        return [1000 * (relayed - direct) for direct, relayed in zip(*result["arrivals"], strict=True)]

    results = interleave(TURNS * stage.rounds, stage.each_build(), delays)
    medians, worst = averaged(column(results, statistics.median)), max(map(max, results[SIDECAR]))
    return Row(
        "An event's delay beyond a direct watch",
        "milliseconds at the median",
        medians,
        Figure("ms", medians[SIDECAR], at_most=1),
        f"{_SPARSE_WRITES} writes, {1000 * _SPARSE_INTERVAL:.0f} ms apart. The worst took {worst:.1f} ms.",
        against=as_cost(stage, medians),
    )
