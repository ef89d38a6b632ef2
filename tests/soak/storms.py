"""An overloaded apiserver: every new read gets 429, while open watches go on."""

import time
from collections import Counter

from cachesvc.informers.reflector.shared import LAG_INTERVAL
from tests.soak.stage import IDLE_TIMEOUT, TIMEOUT
from tests.soak.writes import Write
from tests.support.faults import refusal
from tests.support.hop import informer_watch
from tests.support.waiting import wait_until

_RETRY_AFTER = 3
_SHORT = 2.5
# Longer than the sidecar bears with lookups that fail.
_LONG = 26
_PAUSE = 0.2


class Storm:
    """It begins with no other fault in force."""

    def __init__(self, stage, schema_edits):
        self._stage, self._schema_edits = stage, schema_edits
        self._marked_at = 0

    def blow(self, dice, may_be_long):
        stage = self._stage
        seconds = _LONG if dice.random() < 0.2 and may_be_long else _SHORT
        has_reader = dice.random() < 0.7
        contested = Write("apply", dice.choice(stage.written), "contested", "red", str(dice.random()))
        stage.writer.perform(contested)
        stage.taps.call_off_cuts()
        watches = wait_until(self._healthy_watches, TIMEOUT, interval=_PAUSE)

        stage.note(f"a storm of {seconds} s begins, {'with a' if has_reader else 'with no'} reader")
        began = time.monotonic()
        stage.faults.on(lambda seen: seen.method == "GET", answer=refusal(429, _RETRY_AFTER))
        # A 409 leaves the write's outcome unknown, until a lookup resolves it.
        collection = contested.collection
        again = collection.body(contested.name, contested.colour, {"text": ""})
        assert stage.sidecar.post(collection.path, again).status == 409
        kept_busy = self._rage(began + seconds, f"{collection.path}/{contested.name}" if has_reader else None)
        stage.faults.heal()
        stage.note("the storm ends")
        if kept_busy:
            unresolved = sum(map(collection.is_target_of, watches))
            self._assert_few_requests(began, unresolved)
        stage.counts["storms" if kept_busy else "storms given up on a stalled machine"] += 1

    def _healthy_watches(self):
        """The informers' watches, once each is seen to deliver and none is about to be closed."""
        stage = self._stage
        stage.assert_synced()
        watches = [seen for seen in list(stage.hop.requests) if seen.open and informer_watch(seen)]
        assert len(watches) == sum(not each["sharedWith"] for each in stage.sidecar.informers())
        edited_at = self._schema_edits.last_at
        assert all(seen.at > edited_at for seen in watches if stage.widgets.is_target_of(seen))
        marks = self._mark()
        wait_until(lambda: not self._behind(marks, stage.watchers.values()), IDLE_TIMEOUT)
        assert all(seen.open for seen in watches)
        return watches

    def _rage(self, until, path_to_read):
        """False if the soak itself stalled for so long that an idle watch may rightly have been closed."""
        stage = self._stage
        while time.monotonic() < until:
            before, marks = self._marked_at, self._mark()
            if _is_long_ago(before):
                return False
            for _ in range(2 if path_to_read else 0):
                assert (status := stage.sidecar.get(path_to_read).status) in (200, 429, 503), status
            time.sleep(_PAUSE)

            def have_come(marks=marks):
                behind = self._behind(marks, [each for each in stage.watchers.values() if each.is_cached])
                assert not behind, f"in a storm, events stopped coming to {behind}"
                return True

            wait_until(have_come)
        return not _is_long_ago(self._marked_at)

    def _mark(self):
        self._marked_at = time.monotonic()
        return {each.plural: self._stage.writer.mark(each) for each in self._stage.collections}

    def _behind(self, marks, watchers):
        informers = self._stage.sidecar.informers()
        return [
            *(
                each["id"]
                for each in informers
                if int(each["resourceVersion"] or 0) < marks[each["resource"]]
            ),
            *(str(each) for each in watchers if each.version < marks[each.collection.plural]),
        ]

    def _assert_few_requests(self, began, unresolved):
        """Each informer with an unknown outcome may ask at once, and again after each Retry-After."""
        seconds = time.monotonic() - began
        own = [seen for seen in list(self._stage.hop.requests) if seen.from_sidecar and seen.at >= began]
        # Each busy resource's lag is measured too, at its own slow pace.
        probes = Counter(seen.path.rpartition("/")[2] for seen in own if seen.query == {"limit": "1"})
        assert max(probes.values(), default=0) <= 1 + seconds // LAG_INTERVAL, probes
        own = [seen for seen in own if seen.query != {"limit": "1"}]
        most = unresolved * (1 + int(seconds / _RETRY_AFTER)) + 1
        assert len(own) <= most, (
            f"in a storm of {seconds:.1f} s the sidecar made {len(own)} requests of its own, and {most} "
            f"would do: {[(seen.path, seen.query) for seen in own[:4]]}"
        )


def _is_long_ago(moment):
    """Leaves a second for an event to get from the write to the sidecar."""
    return time.monotonic() - moment > IDLE_TIMEOUT - 1
