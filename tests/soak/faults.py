"""The faults that a soak draws from. Each lasts until it is used up or healed."""

import math
import time

from tests.support.faults import error_in_stream, list_page, refusal, resumed_watch, streaming_list
from tests.support.hop import Rule, informer_watch


class Faults:
    def __init__(self, hop):
        self.hop = hop
        self._rules = []
        self._is_down = False
        self._denied_at = {}

    def has_denied(self, collection, since):
        """An informer that may not watch cannot fetch the events that it owes before it hands over."""
        return self._denied_at.get(collection, -math.inf) >= since

    def on(self, when, **behaviour):
        """After earlier faults, and ahead of the hop's standing rules."""
        self.hop.rules.insert(len(self._rules), rule := Rule(when, **behaviour))
        self._rules.append(rule)

    def heal(self, wholly=True):
        """Unless `wholly`, a fault that has yet to strike its few times stays."""
        for rule in list(self._rules):
            if wholly or rule.times == math.inf:
                self._rules.remove(rule)
                self.hop.rules.remove(rule)
                # Responses under way keep their rule.
                rule.lag, rule.split, rule.edit, rule.cut_after = 0, 0, None, math.inf
        if self._is_down:
            self._is_down = False
            self.hop.come_up()

    def cut_watch(self, collection, dice):
        self.hop.cut(_at(collection, informer_watch))

    def end_watch(self, collection, dice):
        self.hop.end(_at(collection, informer_watch))

    def silence_watch(self, collection, dice):
        self.hop.silence(_at(collection, informer_watch))

    def expire_version(self, collection, dice):
        self._reconnect_to(
            collection, resumed_watch, times=1, answer=dice.choice((refusal, error_in_stream))(410)
        )

    def break_relist(self, collection, dice):
        loading = _at(collection, lambda seen: list_page(seen) or streaming_list(seen))
        self.on(loading, times=2, cut_after=dice.randrange(4000))
        self.expire_version(collection, dice)

    def refuse(self, collection, dice):
        answer = dice.choice((refusal(403), refusal(404), refusal(429, 1), refusal(500), refusal(503)))
        if answer[0] in (403, 404):
            self._denied_at[collection] = time.monotonic()
        self._reconnect_to(
            collection, lambda seen: seen.from_sidecar, times=dice.randint(1, 2), answer=answer
        )

    def garble_event(self, collection, dice):
        self._reconnect_to(
            collection, informer_watch, times=1, edit=lambda line: line[: len(line) // 2] + b"\n"
        )

    def split_events(self, collection, dice):
        self._reconnect_to(collection, informer_watch, split=dice.randint(50, 200))

    def lag_events(self, collection, dice):
        self._reconnect_to(collection, informer_watch, lag=dice.uniform(0.05, 0.6))

    def replay_events(self, collection, dice):
        behind = dice.randint(1, 10)

        def from_earlier(query):
            return query | {"resourceVersion": str(int(query["resourceVersion"]) - behind)}

        self._reconnect_to(collection, resumed_watch, times=1, rewrite_query=from_earlier)

    def lose_write_responses(self, collection, dice):
        self.on(_at(collection, lambda seen: seen.method != "GET"), times=2, lose_response=True)

    def go_down(self, collection, dice):
        if not self._is_down:
            self._is_down = True
            self.hop.go_down()

    def _reconnect_to(self, collection, when, **behaviour):
        self.on(_at(collection, when), **behaviour)
        self.hop.end(_at(collection, informer_watch))


ALL = (
    *(Faults.cut_watch, Faults.end_watch, Faults.silence_watch, Faults.expire_version, Faults.break_relist),
    *(Faults.refuse, Faults.garble_event, Faults.split_events, Faults.lag_events, Faults.replay_events),
    *(Faults.lose_write_responses, Faults.go_down),
)


def _at(collection, when):
    return lambda seen: collection.is_target_of(seen) and when(seen)
