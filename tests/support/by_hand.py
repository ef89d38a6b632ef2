"""Requests that an HTTP library would refuse to send, or would tidy up."""

import http.client
import socket
from urllib.parse import urlsplit

from tests.support.client import Response

WEBSOCKET = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


def head(method, target, headers=None):
    # As in `Client`, a watch is another program's, or the test's plain reads would be forwarded.
    agent = "watcher" if "watch=" in target else "tests"
    headers = {"Host": "localhost", "User-Agent": agent} | (headers or {})
    fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"{method} {target} HTTP/1.1\r\n{fields}\r\n".encode("latin-1")


class Wire:
    def __init__(self, client):
        url = urlsplit(client.url)
        self.socket = socket.create_connection((url.hostname, url.port), timeout=30)
        if client.tls:
            self.socket = client.tls.wrap_socket(self.socket, server_hostname=url.hostname)
        self._file = self.socket.makefile("rb")

    def send(self, data):
        self.socket.sendall(data)
        return self

    def response(self):
        """The next one. Only a body that states its length is read."""
        status = int(self._file.readline().split()[1])
        headers = http.client.parse_headers(self._file)
        return Response(status, headers, self._file.read(int(headers.get("Content-Length", 0))))

    def read(self, size):
        return self._file.read(size)

    def rest(self):
        """Waits for the server to close."""
        return self._file.read()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()
        self.socket.close()


def ask(client, data):
    with Wire(client) as wire:
        return wire.send(data).response()


def refusal(response):
    """The code of a response that must be a `Status`."""
    assert response.headers["Content-Type"] == "application/json", (response.status, response.body[:200])
    assert (response.json["kind"], response.json["code"]) == ("Status", response.status)
    return response.status
