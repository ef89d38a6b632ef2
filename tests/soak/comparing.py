"""The end of a round: the cache and every watcher must agree with the apiserver."""

import time

from tests.soak.kinds import SELECTORS
from tests.soak.stage import TIMEOUT
from tests.soak.watchers import PROGRAM
from tests.soak.writes import live_objects
from tests.support.managed import CACHED_ONLY
from tests.support.mirror import by_name, differences
from tests.support.waiting import wait_until


class Comparison:
    def __init__(self, stage, schema_edits):
        self._stage, self._schema_edits = stage, schema_edits
        # When the last comparison began, and the version of each collection up to which it checked.
        self._last_at = time.monotonic()
        self._checked = dict.fromkeys(stage.collections, 0)

    def run(self):
        stage, began = self._stage, time.monotonic()
        # No fault is left, so these writes reach every watcher, after all that came before them.
        marks = {collection: stage.writer.mark(collection) for collection in stage.collections}
        for collection, mark in marks.items():
            watchers = [each for each in stage.watchers.values() if each.collection == collection]
            wait_until(lambda args=(collection, mark, watchers): self._agree(*args), TIMEOUT, interval=0.2)
            for watcher in watchers:
                watcher.assert_sound()
                watcher.note_agreement()
            self._check_events(collection, mark, watchers)
            for watcher in filter(self._may_have_old_bodies, watchers):
                watcher.list_again()
        wait_until(self._covered_watches_are_cached, TIMEOUT, interval=0.2)
        self._check_plain_reads()
        stage.writer.journal.clear()
        self._last_at, self._checked = began, marks

    def _covered_watches_are_cached(self):
        stage = self._stage
        watches = stage.sidecar.get("/cachesvc/v1/watchers").ok().json["items"]
        forwarded = [each["path"] for each in watches if each["userAgent"] == "soak" and not each["cached"]]
        uncovered = sum(not stage.scopes.covers(it.collection, it.selector) for it in stage.watchers.values())
        if len(forwarded) > uncovered:  # A quiet watch moves only at its next event.
            for collection in stage.collections:
                stage.writer.mark(collection)
        assert len(forwarded) <= uncovered, f"not all have moved to the cache: {forwarded}"
        return True

    def _check_plain_reads(self):
        """Those of the program that watches are live."""
        for collection in self._stage.written:
            path = f"{collection.path}/mark-red"
            read = self._stage.sidecar.get(path, PROGRAM).ok()
            assert (read.outcome, read.json) == ("live", self._stage.api.get(path).ok().json), path
            self._stage.counts["live reads of a program that watches"] += 1

    def _agree(self, collection, mark, watchers):
        stage = self._stage
        if any(watcher.failure for watcher in watchers):
            return True
        stage.assert_synced()
        stage.witness.catch_up()
        assert collection != stage.events or stage.witness.version >= mark, "the witness is behind"
        for selector in SELECTORS:
            # Events go on expiring, so each try asks anew.
            expected = live_objects(stage.api, url := collection.url(selector))
            cached = stage.sidecar.get(url, CACHED_ONLY)
            if cached.status == 200 or stage.scopes.covers(collection, selector):
                wrong = differences(by_name(cached.ok().json["items"]), expected)
                assert not wrong, f"in the cache's {url}: {wrong}"
            for watcher in (each for each in watchers if each.selector == selector):
                assert watcher.version >= mark, f"{watcher} stays at version {watcher.version}, before {mark}"
                wrong = self._differences(watcher, expected)
                assert not wrong, f"for {watcher}: {wrong}"
        return True

    def _differences(self, watcher, expected):
        lost = {each.name for each in self._skipped_on_resuming(watcher)} - expected.keys()
        found = {name: obj for name, obj in watcher.objects.items() if name not in lost}
        if self._may_have_old_bodies(watcher):
            return differences(_metadata(found), _metadata(expected))
        return differences(found, expected)

    def _skipped_on_resuming(self, watcher):
        """Resumed at a version, the apiserver sends none of the deletions that share it.

        Nor can an informer whose history begins at that version. If it sends any, it must send all.
        """
        shared = self._stage.witness.shared() if watcher.collection == self._stage.events else ()
        at_floor = dict(watcher.resumed_at_floor)
        partly_sent = {each.version for each in shared if each.name in at_floor.get(each.version, ())}
        versions = watcher.forwarded_from | (at_floor.keys() - partly_sent)
        return {each for each in shared if each.version in versions}

    def _may_have_old_bodies(self, watcher):
        """The apiserver tells its own watchers nothing of what a CRD edit did to stored objects."""
        was_edited = watcher.collection == self._stage.widgets and self._schema_edits.last_at > self._last_at
        return was_edited and watcher.was_forwarded

    def _check_events(self, collection, mark, watchers):
        stage = self._stage
        changes = {
            each
            for each in (*stage.writer.journal, *stage.witness.deletions)
            if each.collection == collection and self._checked[collection] < each.version < mark
        }
        may_have_merged = stage.relists.any_since(collection, self._last_at)
        may_have_merged = may_have_merged or stage.faults.has_denied(collection, self._last_at)
        shared = {(each.name, each.version) for each in stage.witness.shared()}
        for watcher in watchers:
            record = watcher.take_record(mark)
            unshared = record.repeated_deletions - shared
            assert not unshared, f"{watcher} was told again of deletions that share no version: {unshared}"
            stage.counts["deletions told again"] += len(record.repeated_deletions)
            if not may_have_merged:
                due = watcher.due(changes - self._skipped_on_resuming(watcher))
                assert due <= record.seen, f"with no relist, {watcher} never got {sorted(due - record.seen)}"
                stage.counts["events checked one by one"] += len(due)


def _metadata(objects):
    return {name: {"metadata": obj["metadata"]} for name, obj in objects.items()}
