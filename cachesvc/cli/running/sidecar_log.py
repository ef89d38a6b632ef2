"""Reads the sidecar's log, for the few lines that are worth showing."""

import contextlib
import json
import os
import re
import threading

_TEXT_RECORD = re.compile(r"\S+Z (DEBUG|INFO|WARNING|ERROR|CRITICAL) +(.*)")
# The usual state of a first run.
_EXPECTED = "nothing is cached yet"
_MOST_SHOWN = 10


class SidecarLog:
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
        if (record := _parse(line)) is None:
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


def _parse(line: str) -> tuple[str, str] | None:
    """The level and the message, in either format."""
    if text := _TEXT_RECORD.match(line):
        return text[1], text[2]
    try:
        record = json.loads(line)
        return str(record["level"]).upper(), str(record["message"])
    except (ValueError, LookupError, TypeError):
        return None
