"""Builds the controllers, and says how each is started."""

import functools
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.builds import ROOT
from benchmarks.report import BenchmarkError, progress
from cachesvc.localcluster.binaries import cache_folder

_HERE = Path(__file__).parent
EXAMPLES = ROOT / "examples"

GO_QUEUE = "a queue, Go worker"
GO_FUNCTION = "a queue that writes, Go worker"
PYTHON_QUEUE = "a queue, Python worker"
RUNTIME = "controller-runtime"
KOPF = "kopf"


@dataclass(frozen=True)
class Program:
    command: tuple[str | Path, ...]
    on_queue: bool = False
    writes_in_done: bool = False
    namespace_flag: str = ""  # Otherwise it reads NAMESPACE, or its sidecar sets the scope.


def build() -> dict[str, Program]:
    return {
        GO_QUEUE: Program((in_go("queue"),), on_queue=True),
        GO_FUNCTION: Program((in_go("function"), "-one-child"), on_queue=True, writes_in_done=True),
        RUNTIME: Program((in_go("runtime"),)),
        PYTHON_QUEUE: Program((sys.executable, "-S", "-m", "benchmarks.controllers.on_queue"), on_queue=True),
        KOPF: on_kopf(),
    }


@functools.cache
def in_go(name: str) -> Path:
    progress(f"Building the controller {name} (the first build may compile controller-runtime)")
    if not (go := shutil.which("go")):
        raise BenchmarkError("Building the controllers needs Go, and PATH has no go.")
    program = _folder() / name
    _run(go, "build", "-buildvcs=false", "-o", program, f"./{name}")
    return program


@functools.cache
def on_kopf() -> Program:
    progress("Installing kopf")
    venv = _folder() / f"kopf-python{sys.version_info.major}.{sys.version_info.minor}"
    python = venv / "bin" / "python"
    if not (python.exists() and (venv / "bin" / "kopf").exists()):
        _run(sys.executable, "-m", "venv", "--clear", venv)
    requirements = EXAMPLES / "kopf" / "requirements.txt"
    _run(python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-r", requirements)
    command = (python, "-m", "kopf", "run", "--standalone", "--quiet", _HERE / "on_kopf.py")
    return Program(command, namespace_flag="--namespace")


def _folder() -> Path:
    return cache_folder() / "benchmark-controllers"


def _run(*command: str | Path) -> None:
    if subprocess.run(command, cwd=_HERE).returncode:
        raise BenchmarkError(f"Cannot build benchmarks/controllers: see the message of {command[0]} above.")
