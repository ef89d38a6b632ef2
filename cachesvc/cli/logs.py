"""Log lines on standard error, one for each record whatever text a client sent."""

import json
import logging

from cachesvc import clock
from cachesvc.server.http.access_log import ACCESS_LOG


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        stamp = clock.timestamp(record.created)
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            fields = {"time": stamp, "level": record.levelname.lower(), "message": record.getMessage()}
            return json.dumps(fields | ({"trace": trace} if trace else {}))
        return f"{stamp} {record.levelname:<7} {printable(record.getMessage())}\n{trace}".rstrip("\n")


def configure(level: str, log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=log_format == "json"))
    # Libraries stay quiet at any level: their debug lines quote headers and bodies.
    logging.basicConfig(
        level=max(logging.WARNING, logging.getLevelName(level.upper())), handlers=[handler], force=True
    )
    logging.getLogger("cachesvc").setLevel(level.upper())
    logging.captureWarnings(True)
    ACCESS_LOG.as_json = log_format == "json"


def enable_access_log() -> None:
    """It holds whatever `--log-level` says."""
    ACCESS_LOG.is_on = True
