"""Whether a cached object is current, as far as anything in this process can tell."""

import math
from typing import NamedTuple

from cachesvc.informers.answers import ObjectHit, Origin
from cachesvc.informers.informer import Informer, State
from cachesvc.informers.registry.routing import Routes
from cachesvc.kube.encoding import WireFormat
from cachesvc.kube.negotiation import parse_accept
from cachesvc.kube.paths import Target
from cachesvc.kube.query import parse_query
from cachesvc.kube.request import Freshness, Read, parse_read
from cachesvc.kube.resources import LEASES
from cachesvc.store import StoredObject


class Current(NamedTuple):
    stored: StoredObject
    origin: Origin
    wire_format: WireFormat
    # Every entry that holds it has `unchangedWrites: skip`.
    skips_unchanged_writes: bool

    def render(self) -> bytes:
        return self.wire_format.to_object(self.stored.body())


def cached_get_of(target: Target) -> Read:
    of_object = Target(target.resource, target.namespace, target.name)
    return parse_read(of_object, parse_query(b""), parse_accept(b""), Freshness(only_if_cached=True), True)


def current_of(hit: ObjectHit, target: Target, routes: Routes) -> Current | None:
    """`hit` is past its fences already. A Lease is never taken on trust."""
    if (stored := hit.found) is None or target.resource.group_resource == LEASES:
        return None
    holders = [
        each
        for each in routes.find(target.resource, target.namespace).informers
        if not each.scope.metadata_only and _held_by(each, stored.key)
    ]
    if not any(_held_by(each, stored.key) is stored and _is_prompt(each) for each in holders):
        return None
    # The writer may watch through another informer, and have heard of a change that this one still lacks.
    if any(_has_seen_change(each, stored) for each in routes.concerned_by(target.resource, target.namespace)):
        return None
    skips = all(each.settings.skips_unchanged_writes for each in holders)
    return Current(stored, hit.origin, hit.wire_format, skips)


def _held_by(informer: Informer, key: str) -> StoredObject | None:
    return informer.contents.store.objects.get(key) if informer.contents else None


def _is_prompt(informer: Informer) -> bool:
    lag = informer.lag
    return informer.health.state is State.SYNCED and not lag.seconds and lag.current_at == math.inf


def _has_seen_change(informer: Informer, stored: StoredObject) -> bool:
    if held := _held_by(informer, stored.key):
        return held.version > stored.version
    return informer.version >= stored.version and informer.scope.selector.matches(stored)
