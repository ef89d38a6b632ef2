"""Each round takes random steps, ends every fault, and compares all that clients see with the apiserver."""

import contextlib
import random
import time

from tests.soak import faults, usage
from tests.soak.comparing import Comparison
from tests.soak.expiry import Expiry
from tests.soak.kinds import SELECTORS
from tests.soak.parents import Parents
from tests.soak.schemas import SchemaEdits
from tests.soak.stage import Stage
from tests.soak.storms import Storm
from tests.soak.tenants import Tenants
from tests.soak.verifying import Verifier
from tests.soak.watchers import Habits, Watcher
from tests.soak.writes import random_write

INGREDIENTS = ("faults", "crd-edits", "expiry", "parents", "scopes", "storms", "tenants", "verify")
# The ingredients that have a sidecar of their own.
_SIDE_STAGES = {"parents": Parents, "tenants": Tenants}
_WATCHERS = 12
_RESTART_EVERY = 12
# Fewer samples cannot tell growth from the informers that come and go.
_ROUNDS_TO_SHOW_GROWTH = 9


class Soak:
    """A seed fixes every step and its order. How the steps interleave with the sidecar's work varies.

    Each round has the ingredients in `only`, or else a random half: one fault's relist hides another's loss.
    """

    def __init__(self, cluster, folder, seed, only=None, is_long=False):
        self.round = 0
        self._cluster, self._folder, self._seed = cluster, folder, seed
        self._only, self._is_long = only, is_long

    def run(self, rounds, duration=None):
        """Returns how often each thing happened."""
        with contextlib.ExitStack() as stack:
            self._stage = stage = Stage(self._cluster, self._folder, stack)
            self._schema_edits, self._expiry = SchemaEdits(stage), Expiry(stage)
            self._comparison = Comparison(stage, self._schema_edits)
            self._verifier = Verifier(stage, stack)
            self._side_stages = {
                name: build(stage, self._folder, stack)
                for name, build in _SIDE_STAGES.items()
                if name in (self._only or INGREDIENTS)
            }
            sidecars = [each.sidecar for each in (stage, *self._side_stages.values())]
            began, samples = time.monotonic(), []
            print(usage.HEADING)
            while self.round < rounds if rounds else time.monotonic() - began < duration:
                self.round += 1
                self._play(random.Random(f"{self._seed}/{self.round}"))
                samples.append(usage.measure(sidecars))
                print(usage.row(self.round, time.monotonic() - began, samples[-1]))
        for watcher in stage.watchers.values():
            watcher.assert_sound()
        stage.counts["deletions that shared a version"] = len(stage.witness.shared())
        print(", ".join(f"{count} {name}" for name, count in sorted(stage.counts.items())))
        print("No difference from the apiserver.")
        if len(samples) >= _ROUNDS_TO_SHOW_GROWTH:
            usage.assert_flat(samples)
            print("No growth.")
        return stage.counts

    def _play(self, dice):
        stage = self._stage
        ingredients = self._only or [each for each in INGREDIENTS if dice.random() < 0.5]
        stage.note(f"round {self.round} begins, with {', '.join(ingredients) or 'writes alone'}")
        for slot in sorted(set(range(_WATCHERS)) - stage.watchers.keys()):
            self._replace_watcher(dice, slot)
        if "storms" in ingredients:
            Storm(stage, self._schema_edits).blow(dice, self._is_long)
        for step in self._steps(dice, ingredients):
            step(dice)
            time.sleep(dice.uniform(0, 0.08))
        self._heal(dice, wholly=True)
        for side_stage in self._side_stages.values():
            side_stage.compare()
        self._comparison.run()
        self._verifier.finish()
        assert "Traceback" not in stage.sidecar.log, "the sidecar logged a traceback"
        stage.relists.forget_closed_requests()

    def _steps(self, dice, ingredients):
        steps = [self._write] * 56 + [self._heal] * 4 + [self._replace_watcher] * 4 + [self._hang_up] * 5
        extras = {
            "faults": [self._fault] * dice.randint(3, 7),
            "crd-edits": [self._schema_edits.edit] * dice.randint(1, 2),
            "expiry": [self._expiry.burst] * 2,
            "scopes": [self._stage.scopes.change] * dice.randint(2, 4) + [self._stage.scopes.start_afresh],
            "verify": [self._verifier.start] * 4,
        }
        for ingredient in ingredients:
            steps += extras.get(ingredient, ())
        for name, side_stage in self._side_stages.items():
            if name in ingredients:
                steps += side_stage.steps()
        if self._is_long and self.round % _RESTART_EVERY == 0:
            steps.append(lambda _: self._stage.restart_apiserver())
        dice.shuffle(steps)
        return steps

    def _write(self, dice):
        self._stage.writer.perform(random_write(dice, self._stage.written))

    def _fault(self, dice):
        stage = self._stage
        fault, collection = dice.choice(faults.ALL), dice.choice(stage.collections)
        stage.note(f"{fault.__name__} for {collection.kind}")
        fault(stage.faults, collection, dice)
        stage.counts["faults"] += 1

    def _heal(self, dice, wholly=False):
        self._stage.note("every fault ends" if wholly else "lasting faults end")
        self._stage.faults.heal(wholly)
        if wholly:
            self._stage.taps.end_lag()

    def _hang_up(self, dice):
        watcher = self._stage.watchers[dice.randrange(_WATCHERS)]
        self._stage.note(f"{watcher} hangs up")
        watcher.hang_up()

    def _replace_watcher(self, dice, slot=None):
        stage = self._stage
        if slot is None:
            slot = dice.randrange(_WATCHERS)
            stage.watchers[slot].stop()
            stage.watchers[slot].assert_sound()
        collection = stage.collections[slot % len(stage.collections)]
        habits = Habits(dice.random() < 0.5, dice.choice((0, 0, 2, 5)), quits_after=dice.choice((0, 0, 1, 2)))
        stage.watchers[slot] = watcher = Watcher(stage, slot, collection, dice.choice(SELECTORS), habits)
        stage.note(f"{watcher} starts, with {habits}")
        stage.counts["watchers"] += 1
