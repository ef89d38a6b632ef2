"""The apiserver's `Status` errors."""

from dataclasses import dataclass
from typing import Any

import msgspec

from cachesvc.kube.reasons import Reason
from cachesvc.kube.resources import Resource

_REASONS = {
    400: "BadRequest",
    401: "Unauthorized",
    403: "Forbidden",
    404: "NotFound",
    405: "MethodNotAllowed",
    409: "Conflict",
    410: "Expired",
    413: "RequestEntityTooLarge",
    415: "UnsupportedMediaType",
    422: "Invalid",
    429: "TooManyRequests",
    431: "RequestEntityTooLarge",
    500: "InternalError",
    503: "ServiceUnavailable",
    504: "Timeout",
}


@dataclass(frozen=True)
class Status:
    code: int
    message: str
    reason: str = ""
    details: dict[str, Any] | None = None
    # With 410 for a page: goes on with the list, though no longer at the first page's version.
    continue_token: str = ""

    @property
    def retry_after(self) -> int | None:
        seconds = (self.details or {}).get("retryAfterSeconds")
        return seconds if isinstance(seconds, int) else None

    def encode(self) -> bytes:
        body: dict[str, Any] = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
        if self.continue_token:
            body["metadata"] = {"continue": self.continue_token}
        body["message"] = self.message.encode(errors="replace").decode()
        if reason := self.reason or _REASONS.get(self.code):
            body["reason"] = reason
        if self.details is not None:
            body["details"] = self.details
        return msgspec.json.encode(body | {"code": self.code})


def try_again(code: int, message: str) -> Status:
    return Status(code, message, details={"retryAfterSeconds": 1})


def not_cached(reason: Reason) -> Status:
    return Status(504, f"only-if-cached: the cache cannot answer this read ({reason})")


def unreachable(reason: Reason, error: Exception) -> Status:
    return try_again(503, f"the cache cannot answer this read ({reason}), and {error}")


def not_found(resource: Resource, name: str) -> Status:
    details = {"name": name, **({"group": resource.group} if resource.group else {}), "kind": resource.plural}
    return Status(404, f"{resource.group_resource} {_go_quote(name)} not found", details=details)


class _WireStatus(msgspec.Struct):
    kind: str
    code: int = 0
    message: str = ""
    reason: str = ""
    details: dict[str, Any] | None = None


def parse_status(body: bytes, code: int) -> Status:
    """A body that is no `Status` is left out: it could hold anything, and messages reach the log."""
    try:
        wire = msgspec.json.decode(body, type=_WireStatus)
        if wire.kind == "Status":
            return Status(wire.code or code, wire.message, wire.reason, wire.details)
    except (ValueError, RecursionError):
        pass
    return Status(code, f"the apiserver answered {code}")


def _go_quote(text: str) -> str:
    named = dict(zip('"\\\a\b\f\n\r\t\v', '"\\abfnrtv', strict=True))

    def escape(char: str) -> str:
        if char in named:
            return f"\\{named[char]}"
        if char.isprintable():
            return char
        point = ord(char)
        return (
            f"\\x{point:02x}" if point < 0x80 else f"\\u{point:04x}" if point < 0x10000 else f"\\U{point:08x}"
        )

    return f'"{"".join(map(escape, text))}"'
