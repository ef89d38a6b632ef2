"""Installs the working tree, or an earlier commit, as the image would: pinned, compiled, and nothing else."""

import hashlib
import os
import platform
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.report import EARLIER, SIDECAR, BenchmarkError, progress
from cachesvc.localcluster.binaries import cache_folder

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Build:
    python: Path = Path(sys.executable)
    commit: str = ""  # Empty for the working tree.

    @property
    def name(self) -> str:
        return f"{EARLIER} {self.commit[:7]}" if self.commit else SIDECAR

    @property
    def command(self) -> list[str | Path]:
        # Without -P, every build would import the package from the current folder.
        return [self.python, "-P", "-m", "cachesvc"]

    @cached_property
    def serves_tls(self) -> bool:
        return "--tls-listen" in _run(f"{self.name} does not start", *self.command, "serve", "--help")


def resolve(revision: str) -> str:
    """The full hash of a commit that can be installed."""
    git = ("git", "rev-parse", "--quiet", "--verify", "--end-of-options")
    commit = _run(f"{revision!r} is no commit of this repository", *git, f"{revision}^{{commit}}").strip()
    for needed in ("requirements.txt", "cachesvc/__main__.py"):
        _run(f"{revision!r} cannot be measured, since it has no {needed}", *git, f"{commit}:{needed}")
    return commit


def describe_working_tree() -> str:
    try:
        return _run("No commit", "git", "describe", "--always", "--dirty", "--exclude=*").strip()
    except BenchmarkError:
        return "a tree with no commit"


def working_tree() -> Build:
    progress("Installing the working tree")
    folder = _folder(f"tree-{hashlib.sha256(os.fsencode(ROOT)).hexdigest()[:8]}")
    return Build(_install(ROOT, folder / "venv"))


def earlier(commit: str) -> Build:
    folder = _folder(commit)
    source, python, done = folder / "source", folder / "venv" / "bin" / "python", folder / "installed"
    if not (done.exists() and python.exists()):
        progress(f"Installing {commit[:7]}")
        source.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile() as archive:
            _run(f"Cannot export {commit[:7]}", "git", "archive", "--output", archive.name, commit)
            _run(f"Cannot export {commit[:7]}", "tar", "-xf", archive.name, "-C", source)
        _install(source, folder / "venv")
        done.touch()
    return Build(python, commit)


def _folder(name: str) -> Path:
    return cache_folder() / "benchmark-builds" / f"{name}-python{platform.python_version()}"


def _install(source: Path, venv: Path) -> Path:
    python, problem = venv / "bin" / "python", f"Cannot install {source}"
    if not python.exists():
        _run(problem, sys.executable, "-m", "venv", "--clear", "--without-pip", venv)
    pip, into = (sys.executable, "-m", "uv", "pip"), ("--python", python)
    _run(problem, *pip, "sync", *into, source / "requirements.txt")
    # uv rebuilds a folder only when told to, and compiles the whole environment.
    _run(problem, *pip, "install", *into, "--no-deps", "--reinstall", "--compile-bytecode", source)
    return python


def _run(problem: str, *command: str | Path) -> str:
    try:
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    except OSError as error:
        raise BenchmarkError(f"Cannot run {command[0]}: {error.strerror}") from error
    if done.returncode:
        raise BenchmarkError(f"{problem}\n{done.stderr[-2000:]}".strip())
    return done.stdout
