"""Finds relists in the sidecar's requests, because its own count of them goes when an informer does."""

import threading

from tests.support.faults import list_page, streaming_list

# A load turns to pages within this many seconds of asking for a streaming list.
_FALLBACK_WITHIN = 8


class Relists:
    def __init__(self, hop, scopes, counts):
        self._hop, self._scopes, self._counts = hop, scopes, counts
        # The next load of each of these is its first, which is no reason to merge events.
        self.yet_to_load = set()
        self._last_at = {}
        self._streamed_at = {}
        self._read = 0
        self._lock = threading.Lock()

    def any_since(self, collection, moment):
        self.take_stock()
        return self._last_at.get(collection, float("-inf")) >= moment

    def take_stock(self):
        with self._lock:
            self._read_requests()

    def forget_closed_requests(self):
        with self._lock:
            self._read_requests()
            still_open = [seen for seen in self._hop.requests[: self._read] if seen.open]
            self._hop.requests[: self._read] = still_open
            self._read = len(still_open)

    def _read_requests(self):
        fresh = self._hop.requests[self._read :]
        self._read += len(fresh)
        for seen in (each for each in fresh if streaming_list(each) or _first_page(each)):
            [scope] = (each for each in self._scopes if each.is_target_of(seen))
            if streaming_list(seen):
                self._streamed_at[scope] = seen.at
            elif seen.at < self._streamed_at.get(scope, float("-inf")) + _FALLBACK_WITHIN:
                continue
            if scope in self.yet_to_load:
                self.yet_to_load.remove(scope)
            else:
                self._last_at[scope.collection] = seen.at
                self._counts["relists"] += 1


def _first_page(seen):
    """Of a load. A list at a past version, or of metadata, only checks the cache."""
    is_check = "resourceVersion" in seen.query or "PartialObjectMetadata" in seen.headers.get("Accept", "")
    return list_page(seen) and "continue" not in seen.query and not is_check
