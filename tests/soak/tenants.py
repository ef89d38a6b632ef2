"""A merged view of Secrets, whose namespaces join and leave while their watches lag and break."""

import math
from typing import NamedTuple

from tests.soak.faults import Faults
from tests.soak.kinds import Collection
from tests.soak.merged_mirror import by_key
from tests.soak.merged_watchers import MergedWatcher, all_secrets
from tests.soak.stage import IDLE_TIMEOUT, TIMEOUT
from tests.soak.verifying import Verifier
from tests.soak.writes import Write, Writer, random_write
from tests.support.hop import Hop, informer_watch
from tests.support.mirror import differences
from tests.support.sidecar import Sidecar
from tests.support.waiting import wait_until

_NAMESPACES = "/api/v1/namespaces"
_TENANTS = [f"tenant-{number}" for number in range(6)]
# Or one more. A wider range would look like growth in tasks and sockets.
_MEMBERS = 3
# Each takes the red objects, so that one write marks the end of a round for all.
_SELECTORS = ("", "colour!=blue", "", "colour=red", "")
_FAULTS = (Faults.cut_watch, Faults.cut_watch, Faults.expire_version, Faults.replay_events)


class Watched(NamedTuple):
    """A collection, as the target of a fault."""

    path: str

    def is_target_of(self, seen):
        return seen.path == self.path


class Tenants:
    """It has its own sidecar and hop, since a storm counts requests and quiet members would add theirs."""

    def __init__(self, stage, folder, stack):
        self.note, self.counts, self._api = stage.note, stage.counts, stage.api
        self._members = set(_TENANTS[:_MEMBERS])
        # Those that have been outside at some time in this round. Only their objects may go and come back.
        self.outside = set(_TENANTS) - self._members
        self.is_calm, self.restarted_at = True, -math.inf
        self._labelled_at = 0
        for name in _TENANTS:
            labels = {"tenant": "blue" if name in self._members else "other"}
            self._api.post(_NAMESPACES, {"metadata": {"name": name, "labels": labels}}).ok()

        self._hop = hop = stack.enter_context(Hop(stage.cluster))
        self._faults = Faults(hop)
        self._taps = {
            path: hop.on(lambda seen, path=path: informer_watch(seen) and seen.path == path)
            for path in (_NAMESPACES, *(_secrets_in(name).path for name in _TENANTS))
        }
        config = {
            "defaults": {"namespaceSelector": "tenant=blue", "allNamespaces": "merge"},
            "resources": ["v1/secrets"],
            "allowWrites": True,
            "watchIdleTimeout": f"{IDLE_TIMEOUT}s",
        }
        kubeconfig = hop.kubeconfig(folder / "tenants.kubeconfig")
        self.sidecar = stack.enter_context(Sidecar(folder / "tenants", kubeconfig, config)).wait_ready()
        self._writer = Writer(self._api, self.sidecar, self.counts, self.note)
        self._verifier = Verifier(self, stack)
        self._watchers = [MergedWatcher(self, slot, selector) for slot, selector in enumerate(_SELECTORS)]
        for watcher in self._watchers:
            stack.callback(watcher.stop)

    def steps(self):
        self.is_calm = False
        return [self._write] * 12 + [self._join_or_leave] * 4 + [self._fault] * 3 + [self._hang_up] * 3

    def compare(self):
        """Ends every fault. Then the view and each client must hold what the apiserver has in the members."""
        self.is_calm = True
        self._faults.heal()
        for tap in self._taps.values():
            tap.lag = 0
        wait_until(self._knows_members, TIMEOUT)
        self.counts["merged views compared"] += 1
        # These come after all else in their namespaces, so no earlier state can pass for the last one.
        for name in sorted(self._members):
            text = str(self.counts["merged views compared"])
            self._writer.perform(Write("apply", _secrets_in(name), "mark", "red", text)).ok()
        expected = {selector: self._live_objects(selector) for selector in set(_SELECTORS)}
        wait_until(lambda: self._agree(expected), TIMEOUT, interval=0.1)
        for watcher in self._watchers:
            watcher.assert_sound()
        self._verifier.finish()
        assert "Traceback" not in self.sidecar.log, "the tenants' sidecar logged a traceback"
        self.outside = set(_TENANTS) - self._members
        self._writer.journal.clear()
        self._hop.requests[:] = [seen for seen in self._hop.requests if seen.open]

    def _knows_members(self):
        """Equal objects do not show it: a namespace may have left and joined again."""
        [informer] = (each for each in self.sidecar.informers() if each["resource"] == "namespaces")
        return int(informer["resourceVersion"] or 0) >= self._labelled_at

    def _live_objects(self, selector):
        items = wait_until(lambda: self._api.get(all_secrets(selector)).ok()).json["items"]
        return by_key(each for each in items if each["metadata"]["namespace"] in self._members)

    def _agree(self, expected):
        if any(watcher.failure for watcher in self._watchers):
            return True
        for selector, objects in expected.items():
            wrong = differences(by_key(self.sidecar.get(all_secrets(selector)).ok().json["items"]), objects)
            assert not wrong, f"in the merged view [{selector}]: {wrong}"
        for watcher in self._watchers:
            wrong = differences(watcher.objects, expected[watcher.selector])
            assert not wrong, f"for {watcher}: {wrong}"
        return True

    def _write(self, dice):
        """Behind a watch that lags, and to few names, so that one object's changes arrive among others'."""
        lagging = dice.choice(sorted(self._members))
        self._lag(_secrets_in(lagging).path, dice)
        for name in dice.choices([*[lagging] * 3, *sorted(self._members), *_TENANTS], k=5):
            write = random_write(dice, [_secrets_in(name)])._replace(name=dice.choice("abc"))
            # The sidecar holds writes back for a while after a join or a leave.
            is_settled = name in self._members and name not in self.outside
            write = write._replace(through_sidecar=is_settled and dice.random() < 0.15)
            response = self._writer.perform(write)
            if write.through_sidecar and write.verb == "apply" and response.status < 300:
                self._read_back(by_key([response.json]))

    def _read_back(self, written):
        listed = self.sidecar.get(all_secrets(""))
        if listed.status != 503:
            found = {key: obj for key, obj in by_key(listed.ok().json["items"]).items() if key in written}
            assert not (wrong := differences(found, written)), f"after a write, a merged list says {wrong}"
            self.counts["merged reads of own writes"] += 1

    def _join_or_leave(self, dice):
        joins = len(self._members) == _MEMBERS
        name = dice.choice(sorted(set(_TENANTS) - self._members if joins else self._members))
        self._lag(_NAMESPACES, dice)
        self._label(name, joins)
        if not joins and dice.random() < 0.3:
            self._label(name, True)
            self._label(dice.choice(sorted(self._members)), False)

    def _label(self, name, joins):
        self.outside.add(name)
        (self._members.add if joins else self._members.remove)(name)
        patch = {"metadata": {"labels": {"tenant": "blue" if joins else None}}}
        self._labelled_at = self._api.patch(f"{_NAMESPACES}/{name}", patch).ok().version
        self.note(f"{name} {'joins' if joins else 'leaves'} at {self._labelled_at}")
        self.counts["tenants that joined" if joins else "tenants that left"] += 1

    def _lag(self, path, dice):
        self._taps[path].lag = seconds = dice.choice((0, dice.uniform(0.05, 0.8)))
        self.note(f"the watch of {path} lags {seconds:.2f} s")

    def _fault(self, dice):
        fault = dice.choice(_FAULTS)
        path = dice.choice([_NAMESPACES, *(_secrets_in(name).path for name in sorted(self._members))])
        self.note(f"{fault.__name__} for {path}")
        fault(self._faults, Watched(path), dice)
        self.counts["faults among tenants"] += 1

    def _hang_up(self, dice):
        watcher = dice.choice(self._watchers)
        self.note(f"{watcher} hangs up")
        watcher.hang_up(forgets_version=dice.random() < 0.3)


def _secrets_in(namespace):
    return Collection("v1", "Secret", namespace)
