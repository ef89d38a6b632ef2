"""A TCP relay that counts what comes back. Before a sidecar, it can make the watches of one resource late."""

import contextlib
import re
import select
import socket
import socketserver
import time

from tests.support.loopback_server import LoopbackServer

LAG = 0.3
_WATCH = re.compile(rb"GET \S*/(\w+)\?\S*watch=true")


class Relay(LoopbackServer):
    """Unlike the hop, it passes WebSockets."""

    request_queue_size = 1024

    def __init__(self, address):
        super().__init__(_Handler)
        self.target = address
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.late_plural = None
        # How many of the controller's writes the sidecar has refused for a join or a leave.
        self.refusals = 0
        self.bytes_returned = 0


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        near, watched = self.request, ""
        with contextlib.suppress(OSError), socket.create_connection(self.server.target) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                end = select.select([near, far], [], [])[0][0]
                if end is far and watched == self.server.late_plural:
                    time.sleep(LAG)
                if not (data := end.recv(1 << 20)):
                    return
                if end is near and b" HTTP/1.1\r\n" in data:
                    watched = match[1].decode() if (match := _WATCH.match(data)) else ""
                self.server.refusals += data.count(b"cachesvc did not send the write")
                self.server.bytes_returned += len(data) if end is far else 0
                (far if end is near else near).sendall(data)
