"""What a failing apiserver says, for the hop to say in its place."""

import json

_REASONS = {
    403: "Forbidden",
    404: "NotFound",
    405: "MethodNotAllowed",
    410: "Expired",
    429: "TooManyRequests",
}


def status(code):
    return {
        "kind": "Status",
        "apiVersion": "v1",
        "metadata": {},
        "status": "Failure",
        "message": f"injected {code}",
        "reason": _REASONS.get(code, "InternalError"),
        "code": code,
    }


def refusal(code, retry_after=None):
    headers = {"Retry-After": str(retry_after)} if retry_after else {}
    return code, headers, json.dumps(status(code)).encode()


def error_line(code, **fields):
    return json.dumps({"type": "ERROR", "object": status(code) | fields}).encode() + b"\n"


def error_in_stream(code, **fields):
    return 200, {}, error_line(code, **fields)


def resumed_watch(seen):
    return seen.from_sidecar and seen.is_watch and "sendInitialEvents" not in seen.query


def streaming_list(seen):
    return seen.from_sidecar and "sendInitialEvents" in seen.query


def list_page(seen):
    """A page of a load. A list of one object only asks for the cluster's version."""
    return seen.from_sidecar and int(seen.query.get("limit", 0)) > 1
