import http.server
import threading


class LoopbackServer(http.server.ThreadingHTTPServer):
    """Serves on a free port for the length of a `with` block."""

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
