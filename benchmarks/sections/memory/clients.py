"""Inputs that come from clients that misbehave."""

import contextlib
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from benchmarks.checks import require
from benchmarks.sections.memory.objects import noise
from benchmarks.sections.memory.trial import Trial
from tests.support.objects import configmap
from tests.support.sidecar import LIVE

# Sending ends once no socket has taken a byte for this long.
_QUIET_SECONDS = 1.5


def stalled_bodies(trial: Trial) -> None:
    head = _head(
        "POST", trial.path("configmaps"), "Content-Type: application/json", "Content-Length: 4000000"
    )
    _withstand(trial, head + b" " * 3_999_999, connections=50)


def unread_lists(trial: Trial) -> None:
    _withstand(trial, _head("GET", trial.path("configmaps")), connections=100)


def pipelines(trial: Trial) -> None:
    path = trial.path("configmaps")
    # The watch never ends, so all that follows it must wait.
    endless = _head("GET", f"{path}?watch=1&labelSelector=none")
    _withstand(
        trial, endless + _head("GET", f"{path}/c0", f"X-Padding: {'x' * 60_000}") * 1000, connections=3
    )


def forwarded_gets(trial: Trial) -> None:
    """Of a cached resource, whose responses the sidecar would rather read whole."""
    path, count = f"{trial.path('configmaps')}/large", 600
    trial.create("configmaps", [configmap("large", data={"key": noise(900_000)})])
    trial.start_tight(resources=[{"resource": "v1/configmaps", "namespaces": [trial.namespace]}])
    expected = trial.api.get(path).ok().body
    for sidecar in trial.sidecars:
        with contextlib.ExitStack() as stack, ThreadPoolExecutor(count) as readers:
            connections = [stack.enter_context(contextlib.closing(sidecar.connect())) for _ in range(count)]
            for connection in connections:
                connection.request("GET", path, headers=LIVE | {"User-Agent": "crowd"})
            is_right = readers.map(lambda each: each.getresponse().read() == expected, connections)
            require(all(is_right), "A forwarded GET was refused or wrong.")


def large_heads(trial: Trial) -> None:
    headers = (f"X{number}: {number}" for number in range(2000))
    _withstand(trial, _head("GET", f"{trial.path('configmaps')}?watch=1&labelSelector=none", *headers), 300)


def _head(method: str, target: str, *headers: str) -> bytes:
    return "\r\n".join([f"{method} {target} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()


def _withstand(trial: Trial, request: bytes, connections: int) -> None:
    """Sends `request` on each connection and reads nothing, while another client must still be answered."""
    path = trial.path("configmaps")
    trial.create("configmaps", (configmap(f"c{n}", data={"key": noise(100_000)}) for n in range(120)))
    trial.start("configmaps", trial.namespace)
    expected = trial.api.get(f"{path}/c0").ok().json
    with trial.burst():
        for sidecar in trial.sidecars:
            url = urlsplit(sidecar.url)
            with contextlib.ExitStack() as stack:
                sockets = [socket.create_connection((url.hostname, url.port)) for _ in range(connections)]
                _send_what_is_taken([stack.enter_context(each) for each in sockets], request)
                require(sidecar.get(f"{path}/c0").ok().json == expected, "A GET beside them was wrong.")
        trial.check(path)


def _send_what_is_taken(sockets: list[socket.socket], request: bytes) -> None:
    unsent = dict.fromkeys(sockets, memoryview(request))
    while ready := select.select([], list(unsent), [], _QUIET_SECONDS)[1]:
        for each in ready:
            try:
                unsent[each] = unsent[each][each.send(unsent[each], socket.MSG_DONTWAIT) :]
            except BlockingIOError:
                continue
            except ConnectionError:  # The sidecar may refuse it.
                unsent[each] = memoryview(b"")
            if not unsent[each]:
                del unsent[each]
