"""Signals to `cachesvc run`, and the death of its sidecar."""

import os
import signal
import sys

from tests.support.runs import Run, family_of, needs_proc, words_of
from tests.support.waiting import wait_until

# Prints each signal's name, and ends with its input.
ECHO_SIGNALS = """
import os, signal, sys
for number in (signal.SIGINT, signal.SIGUSR1, signal.SIGTERM):
    signal.signal(number, lambda it, _: os.write(1, signal.Signals(it).name.encode() + b"\\n"))
os.write(1, b"ready\\n")
sys.stdin.read()
"""


@needs_proc
def test_each_signal_reaches_the_command_once_and_run_dies_as_it_does(cluster, tmp_path):
    with Run(cluster, tmp_path, sys.executable, "-ISc", ECHO_SIGNALS) as run:
        assert run.line() == "ready"
        processes = family_of(run.process.pid)
        os.killpg(run.process.pid, signal.SIGINT)
        assert run.line() == "SIGINT"
        # A second SIGINT would come before this one.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
            run.process.send_signal(number)
            assert run.line() == number.name
        os.killpg(run.process.pid, signal.SIGHUP)
        assert run.process.wait(60) == -signal.SIGHUP
        run.assert_nothing_is_left_of(processes)
        assert "no request arrived" in run.process.stderr.read()


@needs_proc
def test_nothing_is_left_when_the_sidecar_is_killed(cluster, tmp_path):
    with Run(cluster, tmp_path, "sh", "-c", "sleep 300 & echo ready; wait") as run:
        assert run.line() == "ready"
        processes = family_of(run.process.pid)
        [sidecar] = [pid for pid in processes if "serve" in words_of(pid)]
        os.kill(sidecar, signal.SIGKILL)
        assert run.process.wait(60) == 125
        wait_until(lambda: run.assert_nothing_is_left_of(processes))
