"""Asks a running sidecar, over TCP or its unix socket."""

import http.client
import json
import os
import socket
from typing import Any
from urllib.parse import urlsplit

from cachesvc.config.errors import ConfigError
from cachesvc.config.pod import PLAIN_ADDRESS
from cachesvc.kube.status import parse_status

# An object of the admin API's JSON.
Item = dict[str, Any]


class NoAnswerError(Exception):
    pass


def http_url(url: str) -> str:
    """`url` as http://host:port. A bare address is taken too."""
    try:
        parts = urlsplit(url if "://" in url else f"http://{'127.0.0.1' if url.startswith(':') else ''}{url}")
        valid = parts.scheme == "http" and parts.hostname and parts.port != 0 and parts.path in ("", "/")
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or " " in url or "@" in url:
        raise ConfigError(f"--url: {url!r} is not a sidecar's address; write it like http://127.0.0.1:8080")
    return f"http://{parts.netloc}"


def ask_json(url: str, route: str, timeout: float = 10, method: str = "GET") -> Item:
    """For the admin API's lists, which all have `items`."""
    code, body = ask(url, path := f"/cachesvc/v1/{route}", timeout, method)
    if code != 200:
        status = parse_status(body.encode(), code)
        is_ours = status.reason and code != 404
        why = f": {status.message}" if is_ours else ", so it is not a sidecar's main listener"
        raise NoAnswerError(f"{url} answers {code} for {path}{why}")
    try:
        value = json.loads(body)
    except ValueError:
        value = None
    if not isinstance(value, dict) or not isinstance(value.get("items"), list):
        raise NoAnswerError(f"what answers at {url} is not a sidecar")
    return value


def ask_queue(url: str, name: str, timeout: float = 10) -> Item:
    """Raises ConfigError if there is none of that name."""
    queues = {each["name"]: each for each in ask_json(url, "queues", timeout)["items"]}
    if name not in queues:
        raise ConfigError(f"there is no queue named {name!r}; the sidecar has {', '.join(queues) or 'none'}")
    return dict(queues[name])


def ask(url: str, path: str, timeout: float = 10, method: str = "GET") -> tuple[int, str]:
    """http.client, unlike urllib, never goes through the environment's proxy."""
    is_unix = url.startswith("unix:")
    connection = http.client.HTTPConnection(
        "localhost" if is_unix else urlsplit(http_url(url)).netloc, timeout=timeout
    )
    try:
        if is_unix:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(timeout)
            try:
                connection.sock.connect(url.removeprefix("unix:"))
            except (FileNotFoundError, ConnectionRefusedError):
                if not (instead := os.environ.get(PLAIN_ADDRESS)):
                    raise
                return ask(http_url(instead), path, timeout, method)
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        raise NoAnswerError(
            f"no sidecar answers at {url}: {getattr(error, 'strerror', None) or error}"
        ) from None
    finally:
        connection.close()
