import asyncio
import gc
import weakref
from unittest.mock import Mock

import pytest

from cachesvc.config.schema import Config
from cachesvc.informers.registry.registry import Registry
from cachesvc.informers.registry.requests import ScopeRequest, Source
from cachesvc.kube.resources import Resource
from cachesvc.kube.scope import Scope
from cachesvc.upstream.auth.rotation import RotatingCredentials
from cachesvc.upstream.client import Upstream
from tests.support.parts import PODS, selector


def test_removal_frees_the_store_without_a_garbage_collection(cluster):
    async def what_is_left():
        upstream = Upstream(RotatingCredentials(str(cluster.kubeconfig), None, {}))
        registry = Registry(upstream, Config())
        want = ScopeRequest(Scope(Resource("", "v1", "namespaces")), Source.API)
        registry.update(add=[want])
        (entry,) = registry.registered.values()
        while not entry.informer.contents:
            await entry.informer.changed()
        references = [
            weakref.ref(entry.informer.contents.store),
            weakref.ref(entry.informer.contents.history),
        ]
        registry.update(remove=[want])
        await upstream.close()
        return [reference() for reference in references]

    gc.disable()
    try:
        assert asyncio.run(what_is_left()) == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "nth",
    [lambda n: selector(f"n{n}"), lambda n: selector(labels=f"app=web,shard={n}")],
    ids=["namespace", "label"],
)
@pytest.mark.parametrize("wider", [[], [Scope(PODS)]], ids=["alone", "shared"])
def test_adding_or_removing_a_scope_compares_it_with_few_others(nth, wider, monkeypatch):
    async def comparisons():
        registry = Registry(Mock(), Config())
        registry.update(add=[ScopeRequest(scope, Source.FILE) for scope in wider])
        for number in range(300):
            registry.update(add=[ScopeRequest(Scope(PODS, nth(number)), Source.API)])
        covers, compared = Scope.covers, []
        monkeypatch.setattr(Scope, "covers", lambda *pair: compared.append(pair) or covers(*pair))
        registry.update(add=[want := ScopeRequest(Scope(PODS, nth(300)), Source.API)])
        assert (len(registry.registered), len(registry.running)) == (301 + len(wider), 1 if wider else 301)
        registry.update(remove=[want])
        assert len(registry.running) == (1 if wider else 300)
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        return len(compared)

    assert asyncio.run(comparisons()) < 20


def test_strictest_plain_reads_among_sharers_wins_and_on_demand_follows_defaults():
    async def run():
        registry, live = Registry(Mock(), Config()), Config(defaults={"plainReads": "live"})
        registry.update(add=[ScopeRequest(Scope(PODS), Source.FILE, plain_reads="cached")])
        (informer,) = registry.running
        narrower = ScopeRequest(Scope(PODS, selector("shop")), Source.API, plain_reads="live")
        registry.update(add=[narrower])
        assert informer.settings.plain_reads == "live"
        registry.update(remove=[narrower])
        registry.reconfigure(live)
        assert informer.settings.plain_reads == "cached"  # Its entry has had its say.
        registry.update(add=[ScopeRequest(narrower.scope, Source.ON_DEMAND)])
        assert informer.settings.plain_reads == "live"
        registry.reconfigure(Config())
        assert informer.settings.plain_reads == "auto"
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()

    asyncio.run(run())
