"""Builds and runs the Go program in `driver`."""

import contextlib
import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from benchmarks.data.dataset import Read
from benchmarks.report import BenchmarkError, progress
from cachesvc.localcluster.binaries import cache_folder


@dataclass(frozen=True)
class Endpoint:
    url: str
    token: str = ""
    ca_file: str = ""
    cached: bool = False  # Every read must be a hit.
    accept: str = ""
    agent: str = ""


class Job:
    """A run of the driver. One that waits does so until its input closes, so none outlives the benchmark."""

    def __init__(self, program: Path, name: str, settings: dict) -> None:
        self._name = name
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._child = subprocess.Popen(
            [program, name], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors
        )
        self.pid = self._child.pid
        self._child.stdin.write(msgspec.json.encode(settings) + b"\n")
        self._child.stdin.flush()

    def result(self) -> dict:
        if line := self._child.stdout.readline():
            return json.loads(line)
        self._errors.seek(0)
        raise BenchmarkError(f"The {self._name} job failed: {self._errors.read().decode()[-2000:].strip()}")

    def finish(self, lines: Iterable[bytes] = ()) -> dict:
        # If the job has died, `result` says why.
        with contextlib.suppress(BrokenPipeError), self._child.stdin as pipe:
            pipe.writelines(lines)
        return self.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._errors, self._child:
            self._child.kill()


class Driver:
    def __init__(self) -> None:
        if not (go := shutil.which("go")):
            raise BenchmarkError(
                "The benchmark needs Go 1.26 or later on PATH, for its load generator and client-go baseline."
            )
        self._program = cache_folder() / "benchmark-driver"
        progress("Building the driver (the first build compiles client-go, which takes a few minutes)")
        command = [go, "build", "-buildvcs=false", "-o", self._program, "."]
        if subprocess.run(command, cwd=Path(__file__).with_name("driver")).returncode:
            raise BenchmarkError("Cannot build benchmarks/driver: see Go's message above.")

    def start(self, name: str, **settings: object) -> Job:
        return Job(self._program, name, settings)

    def run(self, name: str, **settings: object) -> dict:
        with self.start(name, **settings) as job:
            return job.result()

    def load(
        self,
        endpoint: Endpoint,
        reads: list[Read],
        connections: int = 1,
        seconds: float = 0,
        pause: float = 0,
    ) -> dict:
        """Gives the `rate` of answers, their mean `size`, and the share of a core that kept it `busy`.

        By default it sends one request.
        """
        return self.run(
            "load", endpoint=endpoint, reads=reads, connections=connections, seconds=seconds, pause=pause
        )
