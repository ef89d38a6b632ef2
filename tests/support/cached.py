"""Compares a cached collection with the apiserver's while its informer's watch is held back."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

from tests.support.loading import streams_every_list
from tests.support.managed import CACHED_ONLY
from tests.support.parity import url
from tests.support.waiting import wait_until
from tests.support.watching import STREAMING_LIST


class CachedCollection:
    """`stream` is the hop's rule for the informer's watch, and `entry` the informer's config entry."""

    def __init__(self, api, sidecar, path, stream, entry):
        self.path = path
        self.stream = stream
        self._api = api
        self._sidecar = sidecar
        self._selectors = {name: text for name, text in entry.items() if name.endswith("Selector")}

    def url(self, name):
        return f"{self.path}/{name}"

    @contextlib.contextmanager
    def expect_shown(self, name, **selectors):
        """Holds the watch. What the block does must show in every read, both before and after its event."""
        selectors = self._selectors | selectors
        before = self._list(self._api, selectors)
        self.stream.held = True
        yield
        assert self._list(self._api, selectors) != before, "the cache is not behind, so this proves nothing"
        self.assert_current(name, **selectors)
        self.stream.held = False
        wait_until(
            lambda: self._list(self._sidecar, selectors, CACHED_ONLY) == self._list(self._api, selectors)
        )
        self.assert_current(name, **selectors)

    def assert_current(self, name, **selectors):
        selectors = self._selectors | selectors
        # Side by side, because a forwarded read raises fences that would cover for the next one.
        with ThreadPoolExecutor() as pool:
            got = pool.submit(self._sidecar.get, self.url(name))
            listed = pool.submit(self._list, self._sidecar, selectors)
            watched = pool.submit(self._initial_state, selectors)
        actual, items = self._api.get(self.url(name)), self._list(self._api, selectors)
        assert (got.result().status, got.result().json) == (actual.status, actual.json)
        assert listed.result() == items
        assert watched.result() in (None, [item["metadata"] for item in items])

    def _list(self, client, selectors, headers=None):
        return client.get(f"{self.path}?{urlencode(selectors)}", headers).ok().json["items"]

    def _initial_state(self, selectors):
        """Each object's metadata, or None if the cache declines and the apiserver cannot stand in."""
        headers = None if self.path.endswith("/configmaps") or streams_every_list(self._api) else CACHED_ONLY
        path = url(self.path, **selectors, watch=1, allowWatchBookmarks="true", **STREAMING_LIST)
        with self._sidecar.watch(path, headers) as watch:
            if headers and (watch.status, watch.outcome) == (504, "fence"):
                return None
            assert watch.status == 200
            wait_until(lambda: ("BOOKMARK", None) in watch.summary)
            initial = watch.events[: watch.summary.index(("BOOKMARK", None))]
        return sorted((event["object"]["metadata"] for event in initial), key=lambda each: each["name"])
