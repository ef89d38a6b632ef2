"""Log lines on standard error, one for each record whatever text a client sent."""

import json
import logging
import time


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        stamp = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(record.created))}.{int(record.msecs):03d}Z"
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        extra = getattr(record, "fields", {})
        if self._as_json:
            fields = {"time": stamp, "level": record.levelname.lower(), "message": record.getMessage()}
            return json.dumps(fields | extra | ({"trace": trace} if trace else {}))
        # Quoted, so that a client's text cannot pose as another field.
        words = [record.getMessage(), *(f"{name}={json.dumps(value)}" for name, value in extra.items())]
        return f"{stamp} {record.levelname:<7} {printable(' '.join(words))}\n{trace}".rstrip("\n")


def configure(level: str, log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=log_format == "json"))
    # Libraries stay quiet at any level: their debug lines quote headers and bodies.
    logging.basicConfig(
        level=max(logging.WARNING, logging.getLevelName(level.upper())), handlers=[handler], force=True
    )
    logging.getLogger("cachesvc").setLevel(level.upper())
    logging.captureWarnings(True)


def enable_access_log() -> None:
    """The listeners look for this level. It holds whatever `--log-level` says."""
    logging.getLogger("cachesvc.access").setLevel(logging.INFO)
