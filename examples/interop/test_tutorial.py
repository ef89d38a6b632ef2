"""Types docs/writing-a-controller.md into one shell, beside `cachesvc demo`, with other ports and /tmp."""

import contextlib
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest

from cachesvc.localcluster.binaries import find_binaries
from cachesvc.localcluster.process import Process, free_ports
from examples.interop.controllers import EXAMPLES
from tests.support.sidecar import CACHESVC, isolated_env
from tests.support.waiting import wait_until

PAGE = (EXAMPLES.parent / "docs" / "writing-a-controller.md").read_text()
STEP = re.compile(r"```sh\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)


def test_the_page_shows_the_examples_own_loop():
    (code,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    assert (EXAMPLES / "python" / "greeter.py").read_text().endswith(code)


def test_each_step_prints_what_the_page_says(tmp_path):
    if not all(map(shutil.which, ("bash", "curl", "jq", "python3"))):
        pytest.skip("the tutorial needs bash, curl, jq and python3")
    ports = dict(zip(("8080", "8081", "8082"), map(str, free_ports(3)), strict=True))
    page = PAGE.replace("/tmp/", f"{tmp_path}/").replace("$PWD/.venv/bin", str(Path(sys.executable).parent))
    steps = STEP.findall(re.sub(r"\b808[012]\b", lambda port: ports[port[0]], page))
    address = f"127.0.0.1:{ports['8080']}"
    env = isolated_env(tmp_path, KUBEBUILDER_ASSETS=str(find_binaries()), CACHESVC_URL=f"http://{address}")

    with contextlib.ExitStack() as stack:
        demo = Process([*CACHESVC, "demo", f"--listen={address}"], tmp_path / "demo.log", env)
        stack.callback(demo.stop, grace=20)
        export = wait_until(lambda: re.search(r"export .*\n", demo.log.read_text()), timeout=120)[0]
        script = f"set -e\ncd {EXAMPLES.parent}\n{export}"
        for number, (commands, _) in enumerate(steps):
            script += f"{{\n{commands}}} >{tmp_path}/{number}.out 2>&1\n"
        shell = Process([shutil.which("bash"), "-c", script], tmp_path / "shell.log", env)
        stack.callback(kill_group, shell)
        wait_until(lambda: not shell.running, timeout=240, interval=0.2)

    for number, (commands, output) in enumerate(steps):
        assert (tmp_path / f"{number}.out").read_text().endswith(output), commands
    assert shell.stop() == 0


def kill_group(shell):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(shell.pid, signal.SIGKILL)
