"""The faults that a soak draws from. Each lasts until it is used up or healed."""

import math

from tests.support.faults import error_in_stream, list_page, refusal, resumed_watch, streaming_list
from tests.support.hop import informer_watch


class Faults:
    def __init__(self, hop):
        self.hop = hop
        self._is_down = False

    def heal(self, wholly=True):
        """Unless `wholly`, a fault that has yet to strike its few times stays."""
        for rule in list(self.hop.rules):
            if wholly or rule.times == math.inf:
                self.hop.rules.remove(rule)
                # Responses under way keep their rule.
                rule.lag, rule.split, rule.edit, rule.cut_after = 0, 0, None, math.inf
        if self._is_down:
            self._is_down = False
            self.hop.come_up()

    def cut_watch(self, path, dice):
        self.hop.cut(_at(path, informer_watch))

    def end_watch(self, path, dice):
        self.hop.end(_at(path, informer_watch))

    def silence_watch(self, path, dice):
        self.hop.silence(_at(path, informer_watch))

    def expire_version(self, path, dice):
        self._reconnect_to(path, resumed_watch, times=1, answer=dice.choice((refusal, error_in_stream))(410))

    def break_relist(self, path, dice):
        loading = _at(path, lambda seen: list_page(seen) or streaming_list(seen))
        self.hop.on(loading, times=2, cut_after=dice.randrange(4000))
        self.expire_version(path, dice)

    def refuse(self, path, dice):
        answer = dice.choice((refusal(403), refusal(404), refusal(429, 1), refusal(500), refusal(503)))
        self._reconnect_to(path, lambda seen: seen.from_sidecar, times=dice.randint(1, 2), answer=answer)

    def garble_event(self, path, dice):
        self._reconnect_to(path, informer_watch, times=1, edit=lambda line: line[: len(line) // 2] + b"\n")

    def split_events(self, path, dice):
        self._reconnect_to(path, informer_watch, split=dice.randint(50, 200))

    def lag_events(self, path, dice):
        self._reconnect_to(path, informer_watch, lag=dice.uniform(0.05, 0.6))

    def replay_events(self, path, dice):
        behind = dice.randint(1, 10)

        def from_earlier(query):
            return query | {"resourceVersion": str(int(query["resourceVersion"]) - behind)}

        self._reconnect_to(path, resumed_watch, times=1, rewrite_query=from_earlier)

    def lose_write_responses(self, path, dice):
        self.hop.on(_at(path, lambda seen: seen.method != "GET"), times=2, lose_response=True)

    def go_down(self, path, dice):
        if not self._is_down:
            self._is_down = True
            self.hop.go_down()

    def _reconnect_to(self, path, when, **behaviour):
        self.hop.on(_at(path, when), **behaviour)
        self.hop.end(_at(path, informer_watch))


ALL = (
    *(Faults.cut_watch, Faults.end_watch, Faults.silence_watch, Faults.expire_version, Faults.break_relist),
    *(Faults.refuse, Faults.garble_event, Faults.split_events, Faults.lag_events, Faults.replay_events),
    *(Faults.lose_write_responses, Faults.go_down),
)


def _at(path, when):
    return lambda seen: seen.path.startswith(path) and when(seen)
