"""A client that behaves as an informer does: it lists, watches, resumes, and lists again on an error."""

import contextlib
import http.client
import json
import socket
import threading

from tests.soak.writes import selects
from tests.support.client import outcome_of
from tests.support.mirror import Mirror, version_of

_STREAMING = {"sendInitialEvents": "true", "resourceVersionMatch": "NotOlderThan"}
_PAUSE = 0.2


class Watcher:
    def __init__(self, sidecar, collection, selector, streams, timeout):
        self.collection, self.selector = collection, selector
        self.failure = None
        self._sidecar, self._streams, self._timeout = sidecar, streams, timeout
        self._mirror = self._socket = None
        # Every change after this version must have come as an event.
        self._listed_at = None
        self._seen = set()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def __str__(self):
        return f"the watcher of {self.collection.kind} [{self.selector}]"

    @property
    def objects(self):
        mirror = self._mirror
        return dict(mirror.objects) if mirror else {}

    def begin_round(self):
        self._seen.clear()

    def hang_up(self):
        if connected := self._socket:
            with contextlib.suppress(OSError):
                connected.shutdown(socket.SHUT_RDWR)

    def stop(self):
        self._stopped.set()
        while self._thread.is_alive():
            self.hang_up()
            self._thread.join(0.05)
        self.assert_sound()

    def assert_sound(self):
        assert not self.failure, f"{self}: {self.failure!r}"

    def assert_saw(self, journal):
        """Only a relist may merge changes. Returns how many were due."""
        due = {
            version
            for write, version in journal
            if write.collection == self.collection
            and selects(self.selector, write.colour)
            and version > self._listed_at
        }
        assert due <= self._seen, f"{self} never got versions {sorted(due - self._seen)}"
        return len(due)

    def _run(self):
        try:
            while not self._stopped.is_set():
                if self._mirror or self._streams:
                    self._watch()
                elif (listed := self._sidecar.get(self.collection.url(self.selector))).status == 200:
                    self._begin(listed.json)
                self._stopped.wait(_PAUSE)
        except Exception as failure:
            self.failure = failure

    def _begin(self, listed):
        self._listed_at = version_of(listed)
        self._mirror = Mirror(listed)

    def _watch(self):
        start = {"resourceVersion": self._mirror.version} if self._mirror else _STREAMING
        params = {"watch": 1, "allowWatchBookmarks": "true", "timeoutSeconds": self._timeout or 3600} | start
        with contextlib.closing(self._sidecar.connect(timeout=None)) as connection:
            url = self.collection.url(self.selector, **params)
            # Without one of its own, a forwarded watch looks like the informer's to the hop.
            connection.request("GET", url, headers={"User-Agent": "soak"})
            self._socket = connection.sock
            try:
                response = connection.getresponse()
            except ConnectionError:
                return
            if response.status == 200:
                if self._mirror and outcome_of(response.headers) != "hit":
                    self._mirror.strict = False
                self._follow(_events(response))

    def _follow(self, events):
        initial = []
        for event in events:
            if event["type"] == "ERROR":
                self._mirror = None
                return
            if self._mirror:
                self._seen.add(version_of(event["object"]))
                self._mirror.apply(event)
            elif event["type"] == "BOOKMARK":
                assert event["object"]["metadata"].get("annotations"), "a bookmark fell among initial events"
                self._begin({"metadata": event["object"]["metadata"], "items": initial})
            else:
                assert event["type"] == "ADDED", f"{event['type']} fell among initial events"
                initial.append(event["object"])


def _events(response):
    with contextlib.suppress(ConnectionError, http.client.IncompleteRead):
        while (line := response.readline()).endswith(b"\n"):
            yield json.loads(line)
