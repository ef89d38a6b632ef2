"""A client that follows all namespaces as an informer does, and often hangs up between two events."""

import contextlib
import http.client
import random
import time
from urllib.parse import urlencode

from tests.soak.following import Follower
from tests.soak.merged_mirror import MergedMirror
from tests.soak.watchers import events_of
from tests.support.versions import version_of
from tests.support.watching import STREAMING_LIST

_LONGEST_PAUSE = 0.2
_PAGE = 4
# For this many seconds, a list or a bookmark is a place to resume.
_RECENT = 60


def all_secrets(selector, **params):
    return f"/api/v1/secrets?{urlencode({'labelSelector': selector} | params)}"


class MergedWatcher(Follower):
    def __init__(self, tenants, slot, selector):
        super().__init__()
        self.selector = selector
        self._tenants, self._slot, self._dice = tenants, slot, random.Random(slot)
        self._headers = {"User-Agent": f"informer-{slot}"}
        self._takes_bookmarks = slot % 2 == 1
        # The share of events after which it hangs up.
        self._restlessness = 0.1 * slot
        self._mirror = MergedMirror(lambda namespace: namespace in tenants.outside)
        # Where it resumes, and when a list or bookmark said so. An event's version promises less.
        self._version = self._promised_at = None
        self._must_list = True
        self._start()

    def __str__(self):
        return f"merged watcher {self._slot} [{self.selector}]"

    @property
    def objects(self):
        return self._mirror.objects

    def hang_up(self, forgets_version=False):
        if forgets_version:
            self._must_list = True
        super().hang_up()

    def _run(self):
        try:
            while not self._stopped.is_set():
                if self._must_list:
                    self._must_list, self._version = False, None
                # It was cut off, or has hung up, or the sidecar is restarting.
                with contextlib.suppress(ConnectionError, http.client.HTTPException):
                    self._connect()
                self._stopped.wait(self._dice.uniform(0, _LONGEST_PAUSE))
        except Exception as failure:
            self._tenants.note(f"{self} fails: {failure}")
            self.failure = failure

    def _connect(self):
        if self._version:
            self._tenants.note(f"{self} watches from {self._version}")
            self._tenants.counts["merged resumes"] += 1
            self._watch({"resourceVersion": self._version}, self._takes_bookmarks)
        elif self._takes_bookmarks and self._dice.random() < 0.5:
            self._watch(STREAMING_LIST, bookmarks=True)
        else:
            self._list()

    def _list(self):
        items, params = [], {"limit": self._dice.choice((0, _PAGE))}
        began = time.monotonic()
        while True:
            page = self._tenants.sidecar.get(all_secrets(self.selector, **params), self._headers)
            if page.status == 503 or (page.status == 410 and self._has_restarted_since(began)):
                return
            assert page.ok().outcome == "hit", f"a list was forwarded: {page.outcome}"
            items += page.json["items"]
            params["continue"] = page.json["metadata"].get("continue")
            if not params["continue"]:
                self._begin(items, page.version, began)
                return

    def _begin(self, items, version, promised_at):
        self._tenants.note(f"{self} lists at {version}")
        self._mirror.replace(items)
        self._version, self._promised_at = version, promised_at

    def _watch(self, start, bookmarks):
        url = all_secrets(self.selector, watch=1, allowWatchBookmarks=str(bookmarks).lower(), **start)
        with contextlib.closing(self._tenants.sidecar.connect(timeout=None)) as connection:
            connection.request("GET", url, headers=self._headers)
            self._socket = connection.sock
            response = connection.getresponse()
            assert response.status in (200, 503), f"a watch got {response.status}: {response.read()}"
            if response.status == 200:
                assert "fwd=" not in response.getheader("Cache-Status", ""), "a watch was forwarded"
                self._follow(events_of(response))

    def _follow(self, events):
        initial = []
        for event in events:
            kind, obj = event["type"], event["object"]
            if kind == "ERROR":
                self._expire(obj)
                return
            if self._version:
                self._apply(kind, obj)
                if not self._tenants.is_calm and self._dice.random() < self._restlessness:
                    return
            elif kind == "BOOKMARK":
                assert obj["metadata"].get("annotations"), "a bookmark fell among initial events"
                self._begin(initial, version_of(obj), time.monotonic())
            else:
                assert kind == "ADDED", f"{kind} fell among initial events"
                initial.append(obj)

    def _apply(self, kind, obj):
        version, metadata = version_of(obj), obj["metadata"]
        if kind != "BOOKMARK":
            self._tenants.note(f"{self} gets {kind} {metadata['namespace']}/{metadata['name']} at {version}")
            self._tenants.counts["merged events out of order"] += version < self._version
            self._mirror.apply(kind, obj)
        self._version, self._promised_at = version, time.monotonic() if kind == "BOOKMARK" else None

    def _expire(self, status):
        self._tenants.note(f"{self} gets {status['code']}: {status['message']}")
        assert status["code"] == 410, status
        is_promised = self._promised_at and time.monotonic() - self._promised_at < _RECENT
        if is_promised and not self._has_restarted_since(self._promised_at):
            # Only an object that was made again among events out of order may cause this.
            counts = self._tenants.counts
            counts["410s after a recent list"] += 1
            assert counts["410s after a recent list"] <= 2 + counts["merged resumes"] / 20, "too many 410s"
        self._tenants.counts["merged lists after 410"] += 1
        self._must_list = True

    def _has_restarted_since(self, moment):
        return self._tenants.restarted_at > moment
