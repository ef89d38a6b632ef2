"""A plain HTTP client that treats the apiserver and the sidecar alike."""

import contextlib
import http.client
import json
import socket
import ssl
import threading
from dataclasses import dataclass
from urllib.parse import urlsplit

from tests.support.waiting import wait_until

HIT = "cachesvc; hit"


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def version(self):
        return int(self.json["metadata"]["resourceVersion"])

    @property
    def names(self):
        return [item["metadata"]["name"] for item in self.json["items"]]

    @property
    def outcome(self):
        return outcome_of(self.headers)

    def ok(self):
        assert self.status < 300, (self.status, self.body[:500])
        return self


def outcome_of(headers):
    """`hit`, or the reason that Cache-Status gives."""
    status = headers["Cache-Status"]
    return "hit" if status == HIT else status.rpartition("detail=")[2]


class Watch:
    """Collects a watch's events in the background."""

    def __init__(self, connection):
        self._socket = connection.sock
        self._response = connection.getresponse()
        self._socket.settimeout(None)
        self.status = self._response.status
        self.headers = self._response.headers
        self.events = []
        self.ended = None  # "clean" or "cut" once the stream is over.
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        pending = b""
        try:
            while chunk := self._response.read1(1 << 20):
                *lines, pending = (pending + chunk).split(b"\n")
                self.events.extend([json.loads(line) for line in lines])
            self.ended = "clean"
        except (OSError, ValueError, http.client.HTTPException):
            self.ended = "cut"

    @property
    def outcome(self):
        return outcome_of(self.headers)

    @property
    def summary(self):
        return [(event["type"], event["object"]["metadata"].get("name")) for event in self.events]

    def wait_for(self, count, timeout=30):
        wait_until(lambda: len(self.events) >= count, timeout)
        return list(self.events)

    def wait_for_end(self, timeout=30):
        return wait_until(lambda: self.ended, timeout)

    def close(self):
        with contextlib.suppress(OSError):
            # The base class's shutdown leaves a TLS socket's state alone while the reader uses it.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        self._reader.join()
        self._response.close()
        self._socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Client:
    def __init__(self, url, token=None, ca_file=None):
        self.url = url
        self._headers = {"User-Agent": "tests"} | ({"Authorization": f"Bearer {token}"} if token else {})
        self.tls = None
        if ca_file:
            self.tls = ssl.create_default_context(cafile=ca_file)
            self.tls.verify_flags &= ~ssl.VERIFY_X509_STRICT

    @classmethod
    def admin_of(cls, cluster):
        return cls(cluster.url, cluster.token, cluster.ca_file)

    def connect(self, timeout=60):
        address = urlsplit(self.url).netloc
        if self.tls:
            return http.client.HTTPSConnection(address, timeout=timeout, context=self.tls)
        return http.client.HTTPConnection(address, timeout=timeout)

    def request(self, method, path, body=None, headers=None):
        headers = self._headers | (headers or {})
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
            headers.setdefault("Content-Type", "application/json")
        with contextlib.closing(self.connect()) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())

    def get(self, path, headers=None):
        return self.request("GET", path, None, headers)

    def post(self, path, body, headers=None):
        return self.request("POST", path, body, headers)

    def put(self, path, body, headers=None):
        return self.request("PUT", path, body, headers)

    def patch(self, path, body, content_type="application/merge-patch+json"):
        return self.request("PATCH", path, body, {"Content-Type": content_type})

    def delete(self, path, body=None):
        return self.request("DELETE", path, body)

    def watch(self, path, headers=None):
        """`path` carries its own `watch=1`. It is another program's, so that reads beside it stay cached."""
        connection = self.connect()
        connection.request("GET", path, None, self._headers | {"User-Agent": "watcher"} | (headers or {}))
        return Watch(connection)
