"""The processes of one `run`. Each signal reaches the command once, and nothing outlives it for long."""

import contextlib
import json
import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from cachesvc.cli.commands.run import janitor
from cachesvc.config.errors import ConfigError

_TEXT_RECORD = re.compile(r"\S+Z (DEBUG|INFO|WARNING|ERROR|CRITICAL) +(.*)")
# The usual state of a first run.
_EXPECTED = "nothing is cached yet"
_MOST_SHOWN = 10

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


class _SidecarLog:
    """Passes on the few lines that are worth showing."""

    def __init__(self, shows_all: bool) -> None:
        """Otherwise each cause of a warning or error shows once."""
        self.hidden = 0
        self._shows_all = shows_all
        self._causes: set[str] = set()
        reading_end, self.writing_end = os.pipe()
        self._reader = threading.Thread(target=self._read, args=[reading_end], daemon=True)
        self._reader.start()

    def finish(self) -> None:
        """Once the sidecar has ended. An exec plugin that it started may still hold the pipe."""
        self._reader.join(timeout=1)

    def _read(self, pipe: int) -> None:
        with os.fdopen(pipe, "rb") as lines:
            for line in lines:
                if self._shows_all or self._should_show(line.decode(errors="replace")):
                    with contextlib.suppress(OSError):
                        os.write(2, line)

    def _should_show(self, line: str) -> bool:
        if (record := _parse_record(line)) is None:
            return True  # A mistake in the configuration, or a traceback.
        level, message = record
        if level in ("DEBUG", "INFO") or message.startswith(_EXPECTED):
            return False
        cause = message.rpartition(": ")[2]
        if cause in self._causes or len(self._causes) >= _MOST_SHOWN:
            self.hidden += 1
            return False
        self._causes.add(cause)
        return True


def _parse_record(line: str) -> tuple[str, str] | None:
    """The level and the message, in either format."""
    if text := _TEXT_RECORD.match(line):
        return text[1], text[2]
    try:
        record = json.loads(line)
        return str(record["level"]).upper(), str(record["message"])
    except (ValueError, LookupError, TypeError):
        return None


class Children:
    def __init__(self, shows_whole_log: bool) -> None:
        self._shows_whole_log = shows_whole_log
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
        # Its thread must start with the signals blocked.
        self.log = _SidecarLog(self._shows_whole_log)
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
        self.log.finish()

    def start_sidecar(self, arguments: list[str]) -> None:
        """Its own session keeps Ctrl-C from it. Its temporary files go with the folder."""
        # Not posix_spawn, which in some builds of Python, such as conda's, cannot start a session.
        # It is kept, since `subprocess` would reap a process that it had been left with.
        self._sidecar_process = subprocess.Popen(
            arguments,
            env=os.environ | {"TMPDIR": str(self.folder)},
            stdin=subprocess.DEVNULL,
            stdout=self.log.writing_end,
            stderr=self.log.writing_end,
            close_fds=False,  # For a file such as `--config <(…)`.
            start_new_session=True,
        )
        os.close(self.log.writing_end)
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
