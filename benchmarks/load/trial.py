"""One program on one cluster, directly or through a sidecar, from its cold start to its restarts."""

import contextlib
from collections.abc import Callable

import yaml

from benchmarks.checks import require
from benchmarks.load.meter import Load, Meter
from benchmarks.load.programs import ApplyingOperator, Controller, Program
from cachesvc.cli.commands.kubeconfig import kubeconfig_for
from cachesvc.localcluster.process import free_ports
from tests.support.sidecar import Sidecar
from tests.support.waiting import wait_until

COLD, WORK, RESYNC = "a cold start", "at work", "a resync"
RESTART, SIDECAR_RESTART = "its restart alone", "the sidecar's restart alone"
# client-go waits up to a minute before it tries again.
_RECONNECTING = 120


class Trial(contextlib.ExitStack):
    """With no `config`, there is no sidecar."""

    def __init__(self, meter: Meter, config: dict | None) -> None:
        super().__init__()
        self.meter, self._config = self.enter_context(meter), config
        self._sidecar: Sidecar | None = None
        self._listen = f"127.0.0.1:{free_ports(1)[0]}"

    def prepare(self, kind: type[Program], parents: int) -> None:
        kubeconfig = self.meter.start().kubeconfig
        if self._config is not None:
            kubeconfig = self.meter.folder / "sidecar.kubeconfig"
            kubeconfig.touch(0o600)
            kubeconfig.write_text(kubeconfig_for(f"http://{self._listen}"))
        self._program = kind(self.meter, kubeconfig, parents)
        self.callback(self._stop_sidecar)
        self.callback(self._program.stop)

    def suggestion(self) -> dict:
        """As `run --suggest` would write it."""
        self._start()
        if isinstance(self._program, Controller):
            self._program.work()
        self.meter.settle()
        return yaml.safe_load(self._sidecar.get("/cachesvc/v1/suggestion?oneRun=true").ok().json["config"])

    def phases(self) -> dict[str, Load]:
        steps = {COLD: self._start, WORK: self._program.work, RESTART: self._restart_program}
        if isinstance(self._program, ApplyingOperator):
            steps[RESYNC] = self._program.carry_on
        loads = {name: self._measure(step) for name, step in steps.items()}
        if self._sidecar:
            wait_until(self._sidecar_counts_as_the_audit_log)
        return loads | {SIDECAR_RESTART: self._measure(self._restart_sidecar)}

    def require_running(self) -> None:
        for process in filter(None, [self._sidecar and self._sidecar.process, self._program.process]):
            require(process.running, f"A process has exited. Its log ends:\n{process.log_tail()}")

    def _measure(self, step: Callable[[], None]) -> Load:
        load = self.meter.begin()
        step()
        self.meter.settle()
        return load()

    def _start(self) -> None:
        """The program does not wait for the sidecar to be ready."""
        self._start_sidecar()
        self._program.start()

    def _restart_program(self) -> None:
        self._program.stop()
        self._program.start()

    def _restart_sidecar(self) -> None:
        if self._sidecar:
            watches = self._watches()
            self._stop_sidecar()
            self._start_sidecar()
            self._sidecar.wait_ready()
            wait_until(lambda: self._watches() >= watches, _RECONNECTING, interval=0.5)
        self._program.carry_on()

    def _watches(self) -> int:
        return len(self._sidecar.get("/cachesvc/v1/watchers").ok().json["items"])

    def _sidecar_counts_as_the_audit_log(self) -> bool:
        counted, logged = self._sidecar.get("/cachesvc/v1/summary").ok().json, self.meter.count()
        assert counted["upstreamRequests"] == logged, f"The audit log has {logged} requests: {counted}"
        return True

    def _start_sidecar(self) -> None:
        if self._config is not None:
            config = self._config | {"listen": self._listen}
            self._sidecar = Sidecar(self.meter.folder / "sidecar", self.meter.kubeconfig, config)

    def _stop_sidecar(self) -> None:
        if self._sidecar:
            self._sidecar.stop()
