import asyncio
from types import SimpleNamespace

import pytest

from cachesvc import clock
from cachesvc.informers.fences.unknown_outcomes import MAX_UNKNOWN_OUTCOMES, Subject
from cachesvc.informers.informer import Health, State
from cachesvc.informers.reflector.resolver import Resolver
from cachesvc.informers.reflector.shared import LAG_INTERVAL, Shared
from cachesvc.kube import Scope, Status
from cachesvc.upstream.errors import ApiError
from tests.support.parts import PODS, new_informer, page_of, selector, synced_informer, tell


class Guarded:
    """An empty apiserver that refuses the lists that `allows` does not."""

    def __init__(self, allows):
        self._allows = allows

    async def lookup(self, selector, *_):
        if not self._allows(selector):
            raise ApiError(Status(403, "forbidden"))
        return page_of([], version=1)

    async def pages(self, purpose, selector, *_):
        yield await self.lookup(selector)


def resolve_all(informers, listwatch, others=()):
    """Returns the resolvers, once each has asked about all that its informer wonders."""

    async def run():
        shared = Shared(None, lambda *_: [*informers, *others])
        resolvers = [Resolver(each, listwatch, shared) for each in informers]
        for informer, resolver in zip(informers, resolvers, strict=True):
            resolver.resolve(list(informer.fences.unknown.standing_at(clock.now())))
        for _ in range(10):
            await asyncio.sleep(0)
        return resolvers

    return asyncio.run(run())


def test_too_many_unknown_outcomes_are_resolved_inside_each_informers_namespace():
    informers = [synced_informer(Scope(PODS, selector(namespace))) for namespace in "ab"]
    for informer in informers:
        for number in range(MAX_UNKNOWN_OUTCOMES + 1):
            informer.fences.unknown.add(Subject(informer.scope.selector.namespace, f"p{number}"), now=0)
    resolve_all(informers, Guarded(lambda asked: asked.namespace))
    assert [len(each.fences) for each in informers] == [0, 0]


def test_forbidden_informer_does_not_pause_the_lookups_of_an_allowed_one():
    allowed = synced_informer(Scope(PODS, selector(fields="spec.nodeName=n")))
    (forbidden := new_informer()).mark(Health(State.FORBIDDEN))
    for informer in (allowed, forbidden):
        informer.fences.unknown.add(Subject("a", "p"), now=0)
    [resolver] = resolve_all([allowed], Guarded(lambda asked: asked.fields), [forbidden])
    assert (len(allowed.fences), resolver._shared.lookups.are_failing(PODS, "a")) == (0, False)


@pytest.mark.parametrize(("written", "probes"), [(None, 1), (1, 1), (4, 0), (5, 0)])
def test_busy_informer_asks_for_its_lag_unless_a_write_that_changed_something_has_shown_it(written, probes):
    informer, asked = synced_informer(), []

    async def probe(_):
        asked.append(True)
        return page_of([], version=5)

    async def run():
        resolver = Resolver(informer, SimpleNamespace(probe=probe), Shared(None, lambda *_: [informer]))
        for version in (2, 3, 4):
            tell(informer, "ADDED", f"a/p{version}", version)
        if written:
            informer.lag.mark(written, informer.version, clock.now() + 0.1, is_write=True)
        resolver.sweep(clock.now() + LAG_INTERVAL + 1, is_watching=True)
        for _ in range(10):
            await asyncio.sleep(0)

    asyncio.run(run())
    assert len(asked) == probes
