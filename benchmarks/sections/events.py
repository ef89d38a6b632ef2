"""What a watch costs, and how late it is, beside watches on the apiserver."""

import statistics
from collections.abc import Iterator

from benchmarks.data.dataset import PODS
from benchmarks.jobs import Endpoint
from benchmarks.report import SIDECAR, Figure, Row, ratios
from benchmarks.rounds import interleave
from benchmarks.stage import Stage, cached, with_query
from tests.support.sidecar import Sidecar

BUSY_WRITES, BUSY_INTERVAL = 300, 0.01
_SPARSE_WRITES, _SPARSE_INTERVAL = 40, 0.1
_WATCHERS = 100


def run(stage: Stage) -> Iterator[Row]:
    with stage.sidecar() as sidecar:
        yield _fan_out(stage, sidecar, BUSY_INTERVAL, f"at {1 / BUSY_INTERVAL:.0f} writes a second")
        yield _fan_out(stage, sidecar, 0, "with writes back to back")
        yield _delay(stage, sidecar)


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


def _fan_out(stage: Stage, sidecar: Sidecar, interval: float, pace: str) -> Row:
    def cpu(case: tuple[Endpoint, int, int]) -> float:
        endpoint, count, pid = case
        return write_to(stage, watchers(stage, endpoint, [PODS] * count), pid, interval=interval)["cpu"]

    apiserver = stage.cluster.apiserver.pid
    cases = {
        SIDECAR: (cached(sidecar), _WATCHERS, sidecar.process.pid),
        "apiserver": (stage.apiserver, _WATCHERS, apiserver),
        "writes alone": (stage.apiserver, 0, apiserver),
    }
    used = interleave(stage.rounds, cases, cpu)
    # The apiserver is not charged for the writes. The sidecar is charged for everything, storing included.
    writes = min(used.pop("writes alone"))
    used["apiserver"] = [seconds - writes for seconds in used["apiserver"]]
    deliveries = [BUSY_WRITES * _WATCHERS] * stage.rounds
    rates = {name: ratios(deliveries, seconds) for name, seconds in used.items()}
    return Row(
        f"Events to {_WATCHERS} watchers, {pace}",
        "deliveries for each CPU second",
        rates,
        Figure("times the apiserver's", ratios(rates[SIDECAR], rates["apiserver"]), at_least=3),
        f"{BUSY_WRITES} writes, from one client.",
        charted=True,
    )


def _delay(stage: Stage, sidecar: Sidecar) -> Row:
    medians, worst = [], []
    for _ in range(stage.rounds):
        pair = watchers(stage, stage.apiserver, [PODS]) + watchers(stage, cached(sidecar), [PODS])
        result = write_to(stage, pair, sidecar.process.pid, _SPARSE_WRITES, _SPARSE_INTERVAL)
        delays = [1000 * (relayed - direct) for direct, relayed in zip(*result["arrivals"], strict=True)]
        medians.append(statistics.median(delays))
        worst.append(max(delays))
    return Row(
        "An event's delay beyond a direct watch",
        "milliseconds",
        {"median": medians, "worst": worst},
        Figure("ms at the median", medians, at_most=1),
        f"{_SPARSE_WRITES} writes, {1000 * _SPARSE_INTERVAL:.0f} ms apart.",
    )
