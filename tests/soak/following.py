"""What the soak's clients share: a thread that follows a watch until it is stopped or fails."""

import contextlib
import socket
import threading


class Follower:
    """A subclass has `_run`, which keeps its connection in `_socket` and its error in `failure`."""

    def __init__(self):
        self.failure = self._socket = None
        self._stopped = threading.Event()

    def hang_up(self):
        if connected := self._socket:
            with contextlib.suppress(OSError):
                connected.shutdown(socket.SHUT_RDWR)

    def stop(self):
        self._stopped.set()
        while self._thread.is_alive():
            self.hang_up()
            self._thread.join(0.05)

    def assert_sound(self):
        assert not self.failure, f"{self}: {self.failure!r}"

    def _start(self):
        self._stopped.clear()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
