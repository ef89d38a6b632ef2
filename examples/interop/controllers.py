"""How each example is built and started."""

import fcntl
import os
import shutil
import subprocess
import sys
import uuid
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent
_THIS_RUN = os.environ.get("PYTEST_XDIST_TESTRUNUID") or uuid.uuid4().hex


@dataclass(frozen=True)
class Example:
    """Commands run in the example's folder; one that starts with `./` is a file there."""

    name: str
    tools: tuple[str, ...]
    build_steps: tuple[tuple[str, ...], ...]
    command: tuple[str, ...]
    elects_leader: bool = False
    config: str = "cachesvc.yaml"

    @property
    def folder(self):
        return EXAMPLES / self.name

    def running(self, *command):
        """Another program that the same build makes ready."""
        return replace(self, command=command)

    def missing_tools(self):
        return [tool for tool in self.tools if not shutil.which(tool)]

    def build(self):
        if missing := self.missing_tools():
            pytest.skip(f"the {self.name} example needs {' and '.join(missing)}")
        # Once for all workers: a second build would rewrite the files of a program that is running.
        with (self.folder / ".built").open("a+") as stamp:
            fcntl.flock(stamp, fcntl.LOCK_EX)
            stamp.seek(0)
            if stamp.read() != _THIS_RUN:
                for step in self.build_steps:
                    subprocess.run(step, cwd=self.folder, stdin=subprocess.DEVNULL, check=True)
                stamp.truncate(0)
                stamp.write(_THIS_RUN)

    def absolute_command(self):
        return [self.folder / word if word.startswith("./") else word for word in self.command]


WITH_WATCHES = [
    Example(
        "go",
        tools=("go",),
        build_steps=(("go", "build", "-buildvcs=false", "-o", "bin/", "./..."),),
        command=("./bin/greeter", "--metrics-bind-address=127.0.0.1:0"),
        elects_leader=True,
    ),
    Example(
        "java",
        tools=("mvn", "java"),
        build_steps=(("mvn", "--batch-mode", "--quiet", "package"),),
        command=("java", "-jar", "./target/greeter.jar"),
        elects_leader=True,
    ),
    Example(
        "rust",
        tools=("cargo",),
        build_steps=(("cargo", "build", "--target-dir", "target", "--bins", "--examples"),),
        command=("./target/debug/greeter",),
    ),
    Example(
        "kopf",
        tools=(),
        build_steps=(
            (sys.executable, "-m", "venv", ".venv"),
            (".venv/bin/pip", "install", "--quiet", "--requirement", "requirements.txt"),
        ),
        command=("./.venv/bin/kopf", "run", "--standalone", "--all-namespaces", "./greeter.py"),
    ),
]

# -S leaves out every installed package, and -E any that the environment names.
_BARE_PYTHON = (sys.executable, "-ES")

ON_A_QUEUE = [
    Example("python", tools=(), build_steps=(), command=(*_BARE_PYTHON, "./greeter.py"), config="queue.yaml"),
    Example(
        "node",
        tools=("npm", "node"),
        build_steps=(("npm", "install", "--no-audit", "--no-fund"),),
        command=("node", "./greeter.js"),
        config="queue.yaml",
    ),
    Example(
        "shell",
        tools=("bash", "curl", "jq"),
        build_steps=(),
        command=("./greeter.sh",),
        config="queue.yaml",
    ),
]

SITES = Example(
    "sites", tools=(), build_steps=(), command=(*_BARE_PYTHON, "./worker.py"), config="sites/cachesvc.yaml"
)
SITES_IN_NODE = replace(SITES, tools=("node",), command=("node", "./worker.mjs"))


def named(name):
    return next(example for example in WITH_WATCHES + ON_A_QUEUE if example.name == name)
