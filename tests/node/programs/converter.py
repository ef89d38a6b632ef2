"""An operator that serves its CRD's conversion webhook, and writes once more as it stops."""

import json
import signal
import ssl
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from in_pod import CONFIGMAPS, call


class Converter(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        objects = [each | {"apiVersion": request["desiredAPIVersion"]} for each in request["objects"]]
        review["response"] = {
            "uid": request["uid"],
            "result": {"status": "Success"},
            "convertedObjects": objects,
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())


def stop(*_):
    # Longer than a sidecar lives after its own SIGTERM.
    time.sleep(15)
    call(CONFIGMAPS, {"metadata": {"name": "last-words"}})
    sys.exit()


signal.signal(signal.SIGTERM, stop)
server = ThreadingHTTPServer(("", 9443), Converter)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("/app/webhook.pem")
server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
server.serve_forever()
