"""Builds the controllers, and says how each is started."""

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
PYTHON_QUEUE = "a queue, Python worker"
RUNTIME = "controller-runtime"
KOPF = "kopf"


@dataclass(frozen=True)
class Program:
    command: tuple[str | Path, ...]
    on_queue: bool = False
    namespace_flag: str = ""  # Otherwise it reads NAMESPACE, or its sidecar sets the scope.


def build() -> dict[str, Program]:
    progress("Building the controllers (the first build compiles controller-runtime and installs kopf)")
    folder = cache_folder() / "benchmark-controllers"
    folder.mkdir(exist_ok=True)
    _run(shutil.which("go"), "build", "-buildvcs=false", "-o", folder, "./queue", "./runtime", "./applying")
    venv = folder / f"kopf-python{sys.version_info.major}.{sys.version_info.minor}"
    python = venv / "bin" / "python"
    if not (python.exists() and (venv / "bin" / "kopf").exists()):
        _run(sys.executable, "-m", "venv", "--clear", venv)
    requirements = EXAMPLES / "kopf" / "requirements.txt"
    _run(python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-r", requirements)
    kopf = (python, "-m", "kopf", "run", "--standalone", "--quiet", _HERE / "on_kopf.py")
    return {
        GO_QUEUE: Program((folder / "queue",), on_queue=True),
        RUNTIME: Program((folder / "runtime",)),
        PYTHON_QUEUE: Program((sys.executable, "-S", "-m", "benchmarks.controllers.on_queue"), on_queue=True),
        KOPF: Program(kopf, namespace_flag="--namespace"),
    }


def _run(*command: str | Path) -> None:
    if subprocess.run(command, cwd=_HERE).returncode:
        raise BenchmarkError(f"Cannot build benchmarks/controllers: see the message of {command[0]} above.")
