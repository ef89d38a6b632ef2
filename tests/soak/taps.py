"""A standing rule for each informer's watch, so that a fault can begin while the watch is open."""

import functools
import json

from tests.support.hop import informer_watch
from tests.support.versions import version_of


class Taps:
    def __init__(self, hop, scopes, counts):
        self._hop, self._counts = hop, counts
        self._rules = {
            scope: hop.on(_watch_of(scope), edit=functools.partial(self._pass_on, scope)) for scope in scopes
        }
        self._cuts = {}
        # For each scope, the version of its last deletion and how many came before at that version.
        self._runs = {}

    def lag(self, scope, seconds):
        self._rules[scope].lag = seconds

    def cut_among_deletions(self, collection, whole, share):
        """Once for each scope: after `whole` deletions at one version, and this `share` of the next."""
        self._cuts |= {scope: (whole, share) for scope in self._rules if scope.collection == collection}

    def call_off_cuts(self):
        self._cuts = {}

    def end_lag(self):
        for rule in self._rules.values():
            rule.lag = 0

    def _pass_on(self, scope, line):
        cut = self._cuts.get(scope)
        if not cut or not line.startswith(b'{"type":"DELETED"'):
            return line
        version = version_of(json.loads(line)["object"])
        last, earlier = self._runs.get(scope, (None, 0))
        earlier = earlier + 1 if version == last else 0
        self._runs[scope] = version, earlier
        whole, share = cut
        if earlier < whole:
            return line
        self._cuts.pop(scope, None)
        del self._runs[scope]
        self._hop.cut(_watch_of(scope))
        self._counts["upstream cuts among deletions"] += 1
        return line[: int(len(line) * share)]


def _watch_of(scope):
    return lambda seen: informer_watch(seen) and scope.is_target_of(seen)
