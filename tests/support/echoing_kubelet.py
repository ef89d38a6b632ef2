"""Stands in for a node's kubelet, so that the real apiserver has somewhere to tunnel to."""

import contextlib
import http.server

from tests.support.loopback_server import LoopbackServer
from tests.support.pki import Authority


class EchoingKubelet(LoopbackServer):
    """After a switch of protocols it sends back what it gets, until `bye`. Other requests get their body."""

    def __init__(self, folder):
        super().__init__(_Handler)
        self.socket = Authority().server("127.0.0.1").serve(folder).wrap_socket(self.socket, server_side=True)
        self.headers_seen = []
        self.open_tunnels = 0

    def register(self, api, name):
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.server_port}},
        }
        api.post("/api/v1/nodes", {"metadata": {"name": name}, "status": status}).ok()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.headers_seen.append(self.headers)
        self.close_connection = True
        if protocol := self.headers["Upgrade"]:
            self._echo(protocol)
        else:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))

    do_POST = do_GET

    def _echo(self, protocol):
        self.server.open_tunnels += 1
        head = f"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: {protocol}\r\n\r\n"
        with contextlib.suppress(OSError):
            self.wfile.write(head.encode() + b"hello")
            while data := self.rfile.read1(1 << 16):
                self.wfile.write(data)
                if data == b"bye":
                    break
        self.server.open_tunnels -= 1

    def log_message(self, *_):
        pass
