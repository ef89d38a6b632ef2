import asyncio

import pytest

from cachesvc import clock
from cachesvc.config.schema import Config
from cachesvc.informers.entries.on_demand import OnDemand, is_allowed
from cachesvc.informers.entries.tenants import Tenants
from cachesvc.informers.registry.registry import Registry
from cachesvc.kube.resources import Resource
from cachesvc.upstream.auth.rotation import RotatingCredentials
from cachesvc.upstream.client import Upstream
from cachesvc.upstream.discovery import Discovery
from cachesvc.upstream.errors import UnreachableError
from tests.support.parts import read_of

SECRETS, LEASES = Resource("", "v1", "secrets"), Resource("coordination.k8s.io", "v1", "leases")


@pytest.mark.parametrize("resource", [SECRETS, LEASES])
def test_only_their_own_name_matches_secrets_and_leases(resource):
    assert not is_allowed(resource, ["*", "*s", "*.k8s.io", "secret?"])
    assert is_allowed(resource, [resource.group_resource])


def test_informer_stops_ten_minutes_after_the_last_read_that_needed_it(cluster):
    everywhere, in_default = read_of("/api/v1/pods"), read_of("/api/v1/namespaces/default/pods/p")

    async def namespaces_left_after_each_sweep():
        upstream = Upstream(RotatingCredentials(str(cluster.kubeconfig), None, {}))
        registry = Registry(upstream, Config.model_validate({"onDemand": ["pods"]}))
        on_demand = OnDemand(registry, Discovery(upstream), Tenants(registry))
        while len(registry.registered) < 2:
            list(on_demand.sweep(clock.now()))
            await on_demand.start_for(in_default)
            await on_demand.start_for(everywhere)
        left, began = [], clock.now()
        for minute, reads in [
            (9, []),
            (11, [everywhere, in_default]),
            (20, [in_default]),
            (22, []),
            (31, []),
        ]:
            for read in reads:
                on_demand.note(read)
            list(on_demand.sweep(began + 60 * minute))
            left.append({entry.scope.selector.namespace for entry in registry.registered.values()})
        await upstream.close()
        return left

    assert asyncio.run(namespaces_left_after_each_sweep()) == [{"", "default"}] * 3 + [{"default"}, set()]


@pytest.mark.parametrize(("path", "requests"), [("namespaces/other/pods", 0), ("pods", 1)])
def test_read_that_defaults_rule_out_does_not_keep_asking_discovery(cluster, path, requests):
    asked = []

    class CountingDiscovery(Discovery):
        async def describe(self, resource):
            asked.append(resource)
            return await super().describe(resource)

    async def read_after_each_sweep():
        upstream = Upstream(RotatingCredentials(str(cluster.kubeconfig), None, {}))
        config = Config.model_validate({"onDemand": ["pods"], "defaults": {"namespaces": ["mine"]}})
        on_demand = OnDemand(
            registry := Registry(upstream, config), CountingDiscovery(upstream), Tenants(registry)
        )
        for _ in range(3):
            await on_demand.start_for(read_of(f"/api/v1/{path}"))
            list(on_demand.sweep(clock.now()))
        await upstream.close()
        return registry.registered

    assert (asyncio.run(read_after_each_sweep()), len(asked)) == ({}, requests)


@pytest.mark.parametrize("defaults", [{}, {"namespaceSelector": "a=b"}])
def test_watch_gets_its_informer_once_discovery_answers_again(cluster, defaults):
    class FailingOnce(Discovery):
        has_failed = False

        async def describe(self, resource):
            if not self.has_failed:
                self.has_failed = True
                raise UnreachableError("no answer")
            return await super().describe(resource)

    async def informers_before_and_after():
        upstream = Upstream(RotatingCredentials(str(cluster.kubeconfig), None, {}))
        registry = Registry(upstream, Config.model_validate({"onDemand": ["pods"], "defaults": defaults}))
        on_demand = OnDemand(registry, FailingOnce(upstream), Tenants(registry))
        await on_demand.start_for(read_of("/api/v1/namespaces/default/pods?watch=1&resourceVersion=5"))
        before = len(registry.registered)
        list(on_demand.sweep(clock.now()))
        await on_demand.start_postponed()
        await upstream.close()
        return before, len(registry.registered)

    assert asyncio.run(informers_before_and_after()) == (0, 1)
