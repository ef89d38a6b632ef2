"""An open watch, as the admin API lists it."""

from collections.abc import Callable

from cachesvc.kube import Read, Reason
from cachesvc.server.http.exchange import Exchange
from cachesvc.server.read_stats.misses import LONGEST_TEXT, user_agent_of


class Watcher:
    def __init__(self, exchange: Exchange, read: Read) -> None:
        self.path = exchange.path[:LONGEST_TEXT]
        self.label_selector = read.query.params.get("labelSelector", "")[:LONGEST_TEXT]
        self.field_selector = read.query.params.get("fieldSelector", "")[:LONGEST_TEXT]
        self.user_agent = user_agent_of(exchange)
        self.forwarded_for: Reason | None = None
        # Where it started or, if forwarded, its last event's. 0 is unknown.
        self.version = read.query.version or 0
        # A cached watch is asked instead, which costs its events nothing.
        self.position: Callable[[], int] | None = None
