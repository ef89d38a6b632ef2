"""The CPU time that a request costs a sidecar with no informer, beside kubectl proxy."""

from collections.abc import Iterator

from benchmarks.against import as_cost
from benchmarks.data.dataset import Read
from benchmarks.jobs import Endpoint
from benchmarks.report import SIDECAR, Figure, Row, ratios
from benchmarks.rounds import interleave
from benchmarks.stage import Stage, cpu_seconds

_PROXY = "kubectl proxy"
# As many as a controller has workers. With one, Go's scheduler spins between requests, at the proxy's cost.
_CONNECTIONS = 8
_READS, _WRITES, _WARM_UP = 1500, 400, 50


def run(stage: Stage) -> Iterator[Row]:
    with stage.sidecars(informers=False) as sidecars, stage.kubectl_proxy() as proxy:
        servers = {name: (Endpoint(each.url), each.process.pid) for name, each in sidecars.items()}
        servers[_PROXY] = proxy.endpoint, proxy.pid
        yield _cost(stage, servers, "A forwarded GET", stage.data.get_pod()[:_READS])
        writes = [Read(path, "") for path in stage.data.write_paths(_WRITES)]
        yield _cost(stage, servers, "A forwarded write", writes, write=True, target=1.25)


def _cost(
    stage: Stage,
    servers: dict[str, tuple[Endpoint, int]],
    title: str,
    requests: list[Read],
    write: bool = False,
    target: float | None = None,
) -> Row:
    def measure(server: tuple[Endpoint, int], batch: list[Read] = requests) -> float:
        endpoint, pid = server
        before = cpu_seconds(pid)
        stage.driver.run("batch", endpoint=endpoint, reads=batch, connections=_CONNECTIONS, write=write)
        return 1e6 * (cpu_seconds(pid) - before) / len(batch)

    # Connections to the apiserver are made on first use.
    for server in servers.values():
        measure(server, requests[:_WARM_UP])
    used = interleave(stage.rounds, servers, measure)
    figure = Figure("times kubectl proxy's", ratios(used[SIDECAR], used[_PROXY]), at_most=target)
    note = f"{len(requests):,} requests on {_CONNECTIONS} connections."
    return Row(title, "CPU microseconds", used, figure, note, charted=True, against=as_cost(stage, used))
