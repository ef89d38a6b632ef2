"""One collection, its informer, and the means to disturb it."""

import contextlib
import itertools
import socket
from urllib.parse import urlsplit

from tests.support.by_hand import head
from tests.support.faults import error_line, resumed_watch
from tests.support.hop import informer_watch
from tests.support.loading import load_in_pages, streams_every_list
from tests.support.managed import CACHED_ONLY
from tests.support.mirror import Mirror, by_name, differences
from tests.support.waiting import wait_until

SHORTEST_BACKOFF = 0.8
_KINDS = {"configmaps": "ConfigMap", "serviceaccounts": "ServiceAccount"}


class Case(contextlib.ExitStack):
    """On every cluster, Secrets load in pages. ConfigMaps load by streaming list."""

    def __init__(self, sidecar, hop, api, namespace, resource="v1/configmaps"):
        super().__init__()
        self.sidecar, self.hop, self.api, self.namespace, self.resource = (
            sidecar,
            hop,
            api,
            namespace,
            resource,
        )
        self._api_version, _, plural = resource.rpartition("/")
        self._kind = _KINDS.get(plural, plural.removesuffix("s").title())
        root = "apis" if "/" in self._api_version else "api"
        self.path = f"/{root}/{self._api_version}/namespaces/{namespace}/{plural}"
        self._edits = itertools.count()
        self._streams = plural == "configmaps" or (plural != "secrets" and streams_every_list(api))
        if not self._streams:
            load_in_pages(hop, api, self.path)

    # Writes, straight to the apiserver.

    def create(self, *names, labels=None, **content):
        for name in names:
            metadata = {"name": name, "labels": labels or {}}
            body = {"apiVersion": self._api_version, "kind": self._kind, "metadata": metadata, **content}
            created = self.api.post(self.path, body).ok()
        return created.version

    def modify(self, name, **labels):
        patch = {"metadata": {"labels": labels | {"edit": str(next(self._edits))}}}
        return self.api.patch(f"{self.path}/{name}", patch).ok().version

    def delete(self, name):
        self.api.delete(f"{self.path}/{name}").ok()

    def churn(self, name):
        """One event of each type, and one object left behind."""
        self.create(name, f"{name}-gone")
        self.modify(name)
        self.delete(f"{name}-gone")

    # The informer.

    def add(self):
        self.id = self.sidecar.add(self.resource, self.namespace, wait=False)
        return self

    def start(self):
        self.add().wait_for_state("synced")
        self.wait_for_upstream_watch()
        return self

    @property
    def informer(self):
        return self.sidecar.informer(self.id)

    def metric(self, name):
        return self.sidecar.metric(f"cachesvc_informer_{name}", id=self.id)

    def wait_for_state(self, state, error=""):
        def reached():
            informer = self.informer
            assert informer["state"] == state, informer
            assert error in (informer["error"] or ""), informer
            return informer

        return wait_until(reached, timeout=60)

    # Faults.

    def only(self, when):
        return lambda seen: seen.path.startswith(self.path) and when(seen)

    def on(self, when, **behaviour):
        return self.hop.on(self.only(when), **behaviour)

    def tap(self):
        """A rule for the informer's first lasting watch, and not for a streaming list that is turned down."""
        return self.on(informer_watch if self._streams else resumed_watch, times=1)

    def seen(self, when):
        return list(filter(self.only(when), list(self.hop.requests)))

    def wait_for_upstream_watch(self):
        """Until the informer's latest request is a watch that the apiserver did not turn down."""

        def watching():
            last = self.seen(lambda seen: seen.from_sidecar)[-1]
            accepted = self._streams or "resourceVersion" in last.query
            return last.is_watch and last.open and not last.fate and accepted

        wait_until(watching, timeout=60)

    def cut(self):
        self.hop.cut(self.only(informer_watch))

    def silence(self):
        self.hop.silence(self.only(informer_watch))

    def end(self, last_words=b""):
        self.hop.end(self.only(informer_watch), last_words)

    @contextlib.contextmanager
    def gap(self):
        """The informer hears nothing of what happens inside, and then that its version has expired."""
        self.silence()
        yield
        self.end(error_line(410))

    # What clients see.

    def cached(self):
        return self.sidecar.get(self.path, CACHED_ONLY).ok()

    def truth(self, query=""):
        return by_name(self.api.get(f"{self.path}?{query}").ok().json["items"])

    def watch(self, query=""):
        """A watch from the cache's current state, which it keeps as `listed`."""
        listed = self.sidecar.get(f"{self.path}?{query}", CACHED_ONLY).ok()
        watch = self.watch_from(listed.version, query)
        assert watch.outcome == "hit"
        watch.listed, watch.query = listed.json, query
        return watch

    def watch_from(self, version, query="", client=None):
        path = f"{self.path}?watch=1&resourceVersion={version}&{query}"
        return self.enter_context((client or self.sidecar).watch(path))

    def assert_converges(self, *watches):
        """The cache comes to equal the apiserver, as does each watch, by sound events and without ending."""
        wait_until(lambda: _assert_equal(by_name(self.cached().json["items"]), self.truth()), 60, 0.05)
        for watch in watches:
            expected = self.truth(watch.query)
            wait_until(lambda w=watch, e=expected: _assert_equal(replay(w.listed, w.events).objects, e))
            assert not watch.ended

    def assert_missed_nothing(self, watch):
        """It gets the very events that the apiserver sends from the same version."""
        self.create("last")
        direct = self.watch_from(watch.listed["metadata"]["resourceVersion"], client=self.api)
        for each in (direct, watch):
            wait_until(lambda each=each: ("ADDED", "last") in each.summary, timeout=60)
        assert watch.events == direct.events
        assert self.metric("relists_total") == 0
        self.assert_converges(watch)


def replay(listed, events, strict=True):
    mirror = Mirror(listed)
    mirror.strict = strict
    for event in list(events):
        mirror.apply(event)
    return mirror


def pauses(requests):
    return [later.at - earlier.at for earlier, later in itertools.pairwise(requests)]


def ask_without_reading(sidecar, path, headers=None, whole_head=True):
    """A client's socket that takes in almost nothing."""
    address = urlsplit(sidecar.url)
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.settimeout(60)
    client.connect((address.hostname, address.port))
    request = head("GET", path, headers)
    client.sendall(request if whole_head else request.removesuffix(b"\r\n"))
    return client


def _assert_equal(found, expected):
    assert not differences(found, expected), differences(found, expected)
    return True
