"""A line on standard error for each request. Through `logging`, one would cost twice as much as a hit."""

import contextlib
import sys
import time
from json.encoder import encode_basestring_ascii

from cachesvc import clock

_LONGEST_TEXT = 2000
# As `cli/runtime.py` lays out every other line.
_AS_TEXT = "%s INFO    request method=%s path=%s code=%d cacheStatus=%s seconds=%.6f userAgent=%s\n"
_AS_JSON = (
    '{"time": "%s", "level": "info", "message": "request", "method": %s, "path": %s, "code": %d,'
    ' "cacheStatus": %s, "seconds": %.6f, "userAgent": %s}\n'
)


class AccessLog:
    def __init__(self) -> None:
        self.is_on = self.as_json = False
        self.unwritten: list[tuple[str, bytes, int, bytes, float, bytes]] = []

    def add(self, method: str, target: bytes, code: int, fields: bytes, seconds: float, agent: bytes) -> None:
        """`fields` are the response's. The write batch has the line written before it sends the response."""
        self.unwritten.append((method, target, code, fields, seconds, agent))

    def flush(self) -> None:
        requests, self.unwritten = self.unwritten, []
        layout, stamp, lines = _AS_JSON if self.as_json else _AS_TEXT, clock.timestamp(time.time()), []
        for method, target, code, fields, seconds, agent in requests:
            status = _quoted((b"\n" + fields).partition(b"\ncache-status: ")[2].partition(b"\r")[0])
            lines.append(
                layout % (stamp, f'"{method}"', _quoted(target), code, status, seconds, _quoted(agent))
            )
        # A full disk or a closed pipe must not fail the requests.
        with contextlib.suppress(OSError):
            sys.stderr.write("".join(lines))


def _quoted(text: bytes) -> str:
    """So that a client's text cannot pose as another field, or as another line."""
    return encode_basestring_ascii(text[:_LONGEST_TEXT].decode(errors="backslashreplace"))


ACCESS_LOG = AccessLog()
