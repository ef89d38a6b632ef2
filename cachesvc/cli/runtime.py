"""Sets up the process of `serve`: its log, the interpreter and the C library."""

import contextlib
import ctypes
import gc
import json
import logging
import os
import resource
import sys
import threading
import time

from cachesvc import clock
from cachesvc.cli.output import printable
from cachesvc.config.errors import ConfigError
from cachesvc.config.load import SWITCHES
from cachesvc.memory import trim
from cachesvc.server.http.access_log import ACCESS_LOG

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_TRIM_EVERY = 10.0


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = f"{clock.timestamp(record.created)} {record.levelname:<7} {printable(record.getMessage())}"
        return f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        stamp, level = clock.timestamp(record.created), record.levelname.lower()
        trace = {"trace": self.formatException(record.exc_info)} if record.exc_info else {}
        return json.dumps({"time": stamp, "level": level, "message": record.getMessage(), **trace})


def start_log(level: str, log_format: str, access_log: bool | None) -> None:
    """The access log holds whatever `level` says."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if log_format == "json" else _TextFormatter())
    # Libraries stay quiet at any level: their debug lines quote headers and bodies.
    logging.basicConfig(level="ERROR" if level == "error" else "WARNING", handlers=[handler], force=True)
    logging.getLogger("cachesvc").setLevel(level.upper())
    logging.captureWarnings(True)
    text = (os.environ.get("CACHESVC_ACCESS_LOG") or "false").strip().lower()
    if (is_on := SWITCHES.get(text) if access_log is None else access_log) is None:
        raise ConfigError(f"CACHESVC_ACCESS_LOG: {text!r} is not true or false")
    ACCESS_LOG.is_on, ACCESS_LOG.as_json = is_on, log_format == "json"


def tune() -> None:
    # What imports made lives for ever, so no collection need walk it again.
    gc.freeze()
    gc.enable()
    # With its defaults, glibc maps and unmaps fresh pages for every response of a few hundred KB.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 1 << 20)
        mallopt(_M_TRIM_THRESHOLD, 4 << 20)
        threading.Thread(target=_keep_trimming, name="trim", daemon=True).start()
    # Each watcher holds a socket, and the usual soft limit is far below maxWatchers.
    with contextlib.suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def _keep_trimming() -> None:
    """After a burst, glibc keeps every free page that lies below one in use."""
    while True:
        time.sleep(_TRIM_EVERY)
        trim()
