"""The processes of one `run`. Each signal reaches the command once, and nothing outlives it for long."""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from cachesvc.cli.running import janitor
from cachesvc.config.errors import ConfigError

_PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
# Python ignores these, and a program that it starts would too.
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_BARE_PYTHON = (sys.executable, "-I", "-S")

# Ctrl-C and `kill %1` go to the whole process group, the command included, and many controllers exit at once
# on a second signal. A signal does not say whether it was the group's, so this member is asked.
_WITNESS = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
while asked := os.read(0, 1):
    os.write(1, b"y" if asked[0] in signal.sigpending() and signal.sigwait(asked) else b"n")
"""


class Children:
    def __init__(self) -> None:
        self.folder = Path(tempfile.gettempdir()).absolute() / f"cachesvc-run-{secrets.token_hex(8)}"
        self.url_file = self.folder / "url"
        # Each is 0 unless it is running.
        self._command = self._sidecar = 0
        # As `subprocess` gives it: below zero for a signal.
        self.sidecar_status: int | None = None
        # Under nohup, the command inherits that.
        self._signals = {each for each in _PASSED_ON if signal.getsignal(each) is not signal.SIG_IGN}

    def __enter__(self) -> Self:
        signal.signal(signal.SIGCHLD, lambda *_: None)  # Or macOS would discard it.
        self._first_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*self._signals, signal.SIGCHLD})
        self._janitor = subprocess.Popen(
            [*_BARE_PYTHON, janitor.__file__, self.folder, str(os.getsid(0))],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._witness = subprocess.Popen(
            [*_BARE_PYTHON, "-c", _WITNESS],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        try:
            self.folder.mkdir(0o700)
        except OSError as error:
            raise ConfigError(f"cannot create {self.folder}: {error.strerror}; set TMPDIR") from None
        return self

    def __exit__(self, *_: object) -> None:
        janitor.clean_up(self.folder, os.getsid(0), self._command, self._sidecar)
        for helper in (self._janitor, self._witness):
            helper.kill()
            helper.communicate()

    def start_sidecar(self, arguments: list[str], log: int) -> None:
        """Its own session keeps Ctrl-C from it. Its temporary files go with the folder."""
        # Not posix_spawn, which in some builds of Python, such as conda's, cannot start a session.
        # It is kept, since `subprocess` would reap a process that it had been left with.
        self._sidecar_process = subprocess.Popen(
            arguments,
            env=os.environ | {"TMPDIR": str(self.folder)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            close_fds=False,  # For a file such as `--config <(…)`.
            start_new_session=True,
        )
        self._sidecar = self._sidecar_process.pid
        self._tell_janitor()

    def sidecar_url(self) -> str | None:
        """None until the sidecar has written the whole line."""
        with contextlib.suppress(FileNotFoundError):
            if (line := self.url_file.read_text()).endswith("\n"):
                return line.strip().replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
        return None

    def start_command(self, arguments: list[str], environment: Mapping[str, str]) -> None:
        """It stays in this process group, and so keeps the terminal. Raises OSError."""
        self._command = os.posix_spawnp(
            arguments[0], arguments, environment, setsigmask=self._first_mask, setsigdef=_IGNORED_BY_PYTHON
        )
        self._tell_janitor()

    def pending_signal(self) -> int | None:
        return min(signal.sigpending() & self._signals, default=None)

    def sidecar_has_ended(self) -> bool:
        if self._sidecar and (status := _status_of(self._sidecar)) is not None:
            self._sidecar, self.sidecar_status = 0, status
            self._tell_janitor()
        return not self._sidecar

    def wait_for_command(self) -> int | None:
        """Its status, or None if the sidecar ends first."""
        while (status := _status_of(self._command)) is None:
            if self.sidecar_has_ended():
                return None
            number = signal.sigwait({*self._signals, signal.SIGCHLD})
            if number != signal.SIGCHLD and not self._has_reached_command(number):
                with contextlib.suppress(PermissionError):  # As for sudo.
                    os.kill(self._command, number)
        self._command = 0
        self._tell_janitor()
        return status

    def _has_reached_command(self, number: int) -> bool:
        with contextlib.suppress(OSError):
            if self._witness.stdin and self._witness.stdout:
                self._witness.stdin.write(bytes([number]))
                return self._witness.stdout.read(1) == b"y" and os.getpgid(self._command) == os.getpgrp()
        return False

    def _tell_janitor(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            if self._janitor.stdin:
                self._janitor.stdin.write(f"{self._command} {self._sidecar}\n".encode())


def _status_of(pid: int) -> int | None:
    ended, status = os.waitpid(pid, os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if ended else None
