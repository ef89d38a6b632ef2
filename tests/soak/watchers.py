"""A client that behaves as an informer does: it lists, watches, resumes, and lists again on an error."""

import contextlib
import http.client
import json
import time
from typing import NamedTuple

from tests.soak.floors import history_may_begin_at
from tests.soak.following import Follower
from tests.soak.kinds import selects
from tests.support.client import outcome_of
from tests.support.mirror import Mirror
from tests.support.versions import version_of
from tests.support.watching import STREAMING_LIST

# Without a name of its own, a forwarded watch looks like the informer's to the hop.
PROGRAM = {"User-Agent": "soak"}
_PAUSE = 0.2
# A relist that was asked for this long before a cut may have been on its way to the client.
_RELIST_REACH = 10


class Habits(NamedTuple):
    streams: bool
    timeout: int
    # It hangs up after this many events in a row that bring no new version; never if 0.
    quits_after: int


class Record(NamedTuple):
    """Events, each as a name and a version."""

    seen: set
    repeated_deletions: set


class Watcher(Follower):
    def __init__(self, stage, slot, collection, selector, habits):
        super().__init__()
        self.collection, self.selector = collection, selector
        self.is_cached = False
        # The versions from which the apiserver itself has resumed it since its last list.
        self.forwarded_from = set()
        # Likewise, those at which the serving informer's history began, with the names deleted at each since.
        self.resumed_at_floor = {}
        self._stage, self._slot, self._habits = stage, slot, habits
        self._mirror = self._listed_at = self._quit_at = self._cut_at = None
        self._record = Record(set(), set())
        self._start()

    def __str__(self):
        return f"watcher {self._slot} of {self.collection.kind} [{self.selector}]"

    @property
    def objects(self):
        mirror = self._mirror
        return dict(mirror.objects) if mirror else {}

    @property
    def version(self):
        mirror = self._mirror
        return mirror.highest if mirror else 0

    @property
    def was_forwarded(self):
        mirror = self._mirror
        return bool(mirror) and mirror.was_forwarded

    def due(self, changes):
        """Every change since its list must have come as an event."""
        selected = (each for each in changes if selects(self.selector, each.colour))
        return {(each.name, each.version) for each in selected if each.version > self._listed_at}

    def take_record(self, before):
        taken = Record(*({event for event in part.copy() if event[1] < before} for part in self._record))
        for part, old in zip(self._record, taken, strict=True):
            part.difference_update(old)
        return taken

    def note_agreement(self):
        """It has the apiserver's state, so the cache has nothing left to replay."""
        if mirror := self._mirror:
            mirror.strict = not mirror.was_forwarded

    def hang_up(self):
        self._cut_at = time.monotonic()
        super().hang_up()

    def list_again(self):
        self.stop()
        self.assert_sound()
        self._mirror = None
        self._start()

    def _run(self):
        try:
            while not self._stopped.is_set():
                if self._mirror:
                    self._watch({"resourceVersion": self._mirror.version})
                elif not (self._habits.streams and self._watch(STREAMING_LIST)):
                    # Under that name a list is live, since the others' watches are open.
                    headers = PROGRAM if self._slot % 4 == 3 else None
                    listed = self._stage.sidecar.get(self.collection.url(self.selector), headers)
                    if listed.status == 200:
                        self._begin(listed.json, listed.outcome)
                self._stopped.wait(_PAUSE)
        except Exception as failure:
            self._stage.note(f"{self} fails: {failure}")
            self.failure = failure

    def _begin(self, listed, outcome):
        self._listed_at = version_of(listed)
        self.forwarded_from, self.resumed_at_floor = set(), {}
        self._mirror = Mirror(listed, self.collection.may_repeat, forwarded=outcome != "hit")
        self._mirror.saw_overlap = self._stage.scopes.overlap(self.collection)
        self._stage.note(f"{self} lists at {self._listed_at} ({outcome})")

    def _watch(self, start):
        """Returns whether it has a state to go on from."""
        params = {"watch": 1, "allowWatchBookmarks": "true", "timeoutSeconds": self._habits.timeout or 3600}
        with contextlib.closing(self._stage.sidecar.connect(timeout=None)) as connection:
            url = self.collection.url(self.selector, **params, **start)
            connection.request("GET", url, headers=PROGRAM)
            self._socket = connection.sock
            with contextlib.suppress(ConnectionError, http.client.IncompleteRead):
                response = connection.getresponse()
                outcome = outcome_of(response.headers)
                self.is_cached = outcome == "hit"
                if response.status == 200:
                    self._follow(events_of(response), outcome)
        return bool(self._mirror)

    def _follow(self, events, outcome):
        cut_at, self._cut_at = self._cut_at, None
        if mirror := self._mirror:
            self._stage.note(f"{self} watches from {mirror.version} ({outcome})")
            mirror.resume(forwarded=not self.is_cached)
            if not self.is_cached:
                self.forwarded_from.add(mirror.version)
            elif cut_at and self._stage.relists.any_since(self.collection, cut_at - _RELIST_REACH):
                # Cut within a difference, it may get the apiserver's replay from an overlapping informer.
                mirror.strict = False
            shares_versions = "DELETED" in self.collection.may_repeat
            if self.is_cached and shares_versions and history_may_begin_at(self._stage, self, mirror.version):
                self._stage.note(f"{self} has no history before {mirror.version}")
                self.resumed_at_floor[mirror.version] = set()
        initial, standstill = [], 0
        for event in events:
            if event["type"] == "ERROR":
                self._stage.note(f"{self} gets {event['object']['code']}: {event['object']['message']}")
                self._mirror = None
                return
            if self._mirror:
                standstill = 0 if self._apply(event) else standstill + 1
                if standstill == self._habits.quits_after > 0 and self._quit_at != self.version:
                    self._quit_at, self._cut_at = self.version, time.monotonic()
                    self._stage.counts["client cuts within a version"] += 1
                    return
            elif event["type"] == "BOOKMARK":
                assert event["object"]["metadata"].get("annotations"), "a bookmark fell among initial events"
                self._begin({"metadata": event["object"]["metadata"], "items": initial}, outcome)
            else:
                assert event["type"] == "ADDED", f"{event['type']} fell among initial events"
                initial.append(event["object"])

    def _apply(self, event):
        """Returns False for an object's event that brings no new version."""
        mirror, kind = self._mirror, event["type"]
        name, version = told = event["object"]["metadata"].get("name"), version_of(event["object"])
        mirror.saw_overlap |= self._stage.scopes.overlap(self.collection)
        is_new = kind == "BOOKMARK" or version > mirror.highest
        if kind == "DELETED" and mirror.strict and name not in mirror.objects:
            self._record.repeated_deletions.add(told)
        if kind == "MODIFIED" and mirror.strict and not is_new:
            assert kind in self.collection.may_repeat, f"{name} came again at {version}, with no CRD to edit"
            self._stage.counts["bodies refreshed"] += 1
        if kind == "DELETED" and version in self.resumed_at_floor:
            self.resumed_at_floor[version].add(name)
        self._record.seen.add(told)
        mirror.apply(event)
        return is_new


def events_of(response):
    while (line := response.readline()).endswith(b"\n"):
        yield json.loads(line)
