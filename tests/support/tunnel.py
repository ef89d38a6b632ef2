"""An HTTP proxy that tunnels every CONNECT to one loopback port, whatever it names."""

import contextlib
import http.server
import select
import socket

from tests.support.loopback_server import LoopbackServer


class Tunnel(LoopbackServer):
    def __init__(self, port):
        super().__init__(_Handler)
        self.target_port = port
        self.address = f"127.0.0.1:{self.server_port}"
        self.requests = []  # Each CONNECT's target and headers.


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.requests.append((self.path, self.headers))
        self.close_connection = True
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", self.server.target_port)) as far,
        ):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {self.connection: far, far: self.connection}
            while True:
                for end in select.select(list(other), [], [])[0]:
                    if not (data := end.recv(1 << 16)):
                        return
                    other[end].sendall(data)
