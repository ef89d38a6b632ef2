"""Two fresh sidecars that get the same input, one of them with a budget."""

import contextlib
import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import msgspec

from benchmarks.checks import require
from benchmarks.stage import Stage, peak_memory, resident_memory
from tests.support.client import Response
from tests.support.sidecar import Sidecar
from tests.support.waiting import wait_until

MIB = 1 << 20
BUDGET_MIB, LEAST_BUDGET_MIB = 140, 100
RETURN_SECONDS = 120
# The sidecar returns free pages to the kernel every 10 s.
_SETTLE_SECONDS = 11
_GAUGES = ("cachesvc_informer_bytes", "cachesvc_informer_history_bytes")
_WRITERS = 4


class Trial(contextlib.ExitStack):
    def __init__(self, stage: Stage, namespace: str) -> None:
        super().__init__()
        self.api = stage.api
        self.namespace = namespace
        self.budget_mib = BUDGET_MIB
        # What the gauges and resident memory have grown by, without a budget.
        self.growths: dict[str, Future[tuple[float, int]]] = {}
        # For each sidecar, what a burst has left resident.
        self.returned: Future[list[int]] | None = None
        self.sidecars: list[Sidecar] = []
        self._stage = stage
        self._empty = 0

    def path(self, plural: str, namespace: str = "") -> str:
        return f"/api/v1/namespaces/{namespace or self.namespace}/{plural}"

    def create(self, plural: str, items: Iterable[dict], namespace: str = "") -> None:
        """Makes the namespace too, with this trial's label."""
        metadata = {"name": namespace or self.namespace, "labels": {"trial": self.namespace}}
        self.api.post("/api/v1/namespaces", {"metadata": metadata}).ok()
        self.in_parallel(lambda item: self.api.post(self.path(plural, namespace), item).ok(), items)

    def in_parallel(self, write: Callable[..., object], items: Iterable[object]) -> None:
        with ThreadPoolExecutor(_WRITERS) as writers:
            for _ in writers.map(lambda item: bool(write(item)), items):
                pass

    def start(self, plural: str, *namespaces: str, **entry: object) -> None:
        """Starts both sidecars empty, and then has them load. With no namespace they load all."""
        for sidecar in self._launch({}):
            # What any informer and any read bring into memory is not the input's.
            sidecar.add("v1/limitranges", "default")
            sidecar.get(self.path("limitranges", "default")).ok()
            sidecar.samples()
            self._empty = resident_memory(sidecar.process.pid)
            sidecar.add(f"v1/{plural}", *namespaces, wait=False, **entry)
            _wait_for_load(sidecar)

    def start_tight(self, **config: object) -> None:
        """Starts both sidecars on a config file, and gives one the least budget that there is."""
        self.budget_mib = LEAST_BUDGET_MIB
        for sidecar in self._launch(config):
            # The admin API is a tenth of that budget.
            sidecar.wait_ready().informers()

    def _launch(self, config: dict[str, object]) -> Iterator[Sidecar]:
        cluster = self._stage.cluster
        for budget in (f"{self.budget_mib}Mi", "never"):
            folder = cluster.folder / f"{self.namespace}-{budget}"
            sidecar = Sidecar(folder, cluster.kubeconfig, config | {"maxMemory": budget}, ["--allow-writes"])
            self.sidecars.append(self.enter_context(sidecar))
            yield sidecar

    def peaks(self) -> list[int]:
        return [peak_memory(sidecar.process.pid) for sidecar in self.sidecars]

    def note_growth(self, moment: str) -> Future:
        free = self.sidecars[1]
        self.growths[moment] = self._later(
            _SETTLE_SECONDS,
            lambda: (sum(map(free.metric, _GAUGES)), resident_memory(free.process.pid) - self._empty),
        )
        return self.growths[moment]

    @contextlib.contextmanager
    def burst(self) -> Iterator[None]:
        before = self._resident()
        yield
        self.returned = self._later(
            RETURN_SECONDS, lambda: [now - then for now, then in zip(self._resident(), before, strict=True)]
        )

    def check(self, path: str, budgeted_outcome: str = "hit") -> None:
        """Both sidecars must come to answer the list `path` as the apiserver does."""
        expected = _digest(self.api.get(path).ok())
        for sidecar, outcome in zip(self.sidecars, (budgeted_outcome, "hit"), strict=True):
            wait_until(lambda it=sidecar, outcome=outcome: _answers(it, path, outcome, expected), interval=1)

    def _resident(self) -> list[int]:
        return [resident_memory(sidecar.process.pid) for sidecar in self.sidecars]

    def _later(self, seconds: float, measure: Callable[[], object]) -> Future:
        future = Future()

        def settle() -> None:
            try:
                future.set_result(measure())
            except Exception as error:
                future.set_exception(error)

        timer = threading.Timer(seconds, settle)
        timer.start()
        self.callback(timer.cancel)
        return future


def _wait_for_load(sidecar: Sidecar) -> None:
    wait_until(lambda: all(it["state"] in ("synced", "oversized") for it in sidecar.informers()), 120, 0.2)


def _answers(sidecar: Sidecar, path: str, outcome: str, expected: bytes) -> bool:
    answer = sidecar.get(path).ok()
    require(answer.outcome == outcome, f"GET {path} was {answer.outcome}, not {outcome}.")
    assert _digest(answer) == expected, f"The answer to {path} differs from the apiserver's."
    return True


def _digest(response: Response) -> bytes:
    return hashlib.sha256(
        msgspec.json.encode(msgspec.json.decode(response.body)["items"], order="sorted")
    ).digest()
