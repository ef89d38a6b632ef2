"""Informers that the admin API adds and removes while their watches lag."""

import time
from typing import NamedTuple

from tests.soak.kinds import COLOURS, Collection
from tests.soak.writes import Write, random_write
from tests.support.managed import INFORMERS


class Scope(NamedTuple):
    collection: Collection
    is_cluster_wide: bool = False
    selector: str = ""

    def __str__(self):
        place = "the cluster" if self.is_cluster_wide else "the namespace"
        return f"the informer of {self.collection.kind} [{self.selector}] in {place}"

    @property
    def entry(self):
        entry = {"resource": self.collection.resource, "labelSelector": self.selector}
        return entry if self.is_cluster_wide else entry | {"namespaces": [self.collection.namespace]}

    def is_target_of(self, seen):
        return (
            self.collection.is_target_of(seen)
            and self.is_cluster_wide != ("/namespaces/" in seen.path)
            and self.selector == _SPELLINGS.get(selector := seen.query.get("labelSelector", ""), selector)
        )


# The sidecar may send a selector in another form than it was given.
_SPELLINGS = {"colour in (red)": "colour=red", "colour notin (red)": "colour!=red"}


def scopes_of(collection):
    selectors = ("", "colour=red", "colour!=red")
    return [Scope(collection, wide, selector) for wide in (False, True) for selector in selectors]


class Scopes:
    def __init__(self, stage):
        self._stage = stage
        # Each scope that is wanted, with its informer's id.
        self.held = {}

    def covers(self, collection, selector):
        """Whether a read must be a hit. One that a scope only implies may be a hit too."""
        return any(each.collection == collection and each.selector in ("", selector) for each in self.held)

    def overlap(self, collection):
        return sum(each.collection == collection for each in list(self.held)) > 1

    def change(self, dice):
        stage = self._stage
        collection = dice.choice(stage.collections)
        held = [scope for scope in self.held if scope.collection == collection]
        for scope in held:
            if dice.random() < 0.8:
                stage.taps.lag(scope, seconds := dice.uniform(0.3, 2))
                stage.note(f"{scope} lags {seconds:.1f} s")
        # No difference between two states shows an object that came and went.
        brief = Write("apply", collection, "brief", dice.choice(COLOURS), str(dice.random()))
        stage.writer.perform(brief)
        stage.writer.perform(brief._replace(verb="delete"))

        absent = [scope for scope in scopes_of(collection) if scope not in held]
        moves = ("add", "replace") if len(held) < 2 else ("add", "replace", "remove", "remove")
        move = dice.choice(moves) if absent else "remove"
        if move != "remove":
            # Scopes without a selector are favoured, so that most watchers stay with the cache.
            self.add(dice.choices(absent, [1 if each.selector else 4 for each in absent])[0])
        if move != "add":
            self._remove(dice.choice(held))
        stage.counts["scope changes"] += 1

    def start_afresh(self, dice):
        """As in a restart: a collection's watches resume at the apiserver, and must move back."""
        stage = self._stage
        collection = dice.choice(stage.collections)
        held = [scope for scope in self.held if scope.collection == collection]
        for scope in held:
            self._remove(scope)
        for _ in range(4):
            stage.writer.perform(random_write(dice, stage.written))
            time.sleep(0.1)
        watchers = [each for each in stage.watchers.values() if each.collection == collection]
        stage.counts["watches forwarded for a while"] += sum(not each.is_cached for each in watchers)
        for scope in held:
            self.add(scope)

    def add(self, scope):
        self._stage.relists.take_stock()
        # Only this answer tells whether the informer has yet to load. A later look would race with it.
        [informer] = self._stage.sidecar.post(INFORMERS, scope.entry).ok().json["items"]
        self.held[scope] = informer["id"]
        if not informer["sharedWith"] and not int(informer["resourceVersion"] or 0):
            self._stage.relists.yet_to_load.add(scope)
        self._stage.note(f"{scope} is added")

    def _remove(self, scope):
        self._stage.sidecar.remove(self.held.pop(scope))
        self._stage.relists.take_stock()
        self._stage.relists.yet_to_load.discard(scope)
        self._stage.note(f"{scope} is removed")
