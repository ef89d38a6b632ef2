import asyncio

import pytest

from cachesvc import clock
from cachesvc.config.schema import Config
from cachesvc.informers.on_demand import OnDemand, is_allowed
from cachesvc.informers.registry import Registry
from cachesvc.kube.resources import Resource
from cachesvc.upstream.client import Upstream
from cachesvc.upstream.discovery import Discovery
from cachesvc.upstream.keyring import Keyring
from tests.support.parts import read_of

SECRETS, LEASES = Resource("", "v1", "secrets"), Resource("coordination.k8s.io", "v1", "leases")


@pytest.mark.parametrize("resource", [SECRETS, LEASES])
def test_only_their_own_name_matches_secrets_and_leases(resource):
    assert not is_allowed(resource, ["*", "*s", "*.k8s.io", "secret?"])
    assert is_allowed(resource, [resource.group_resource])


def test_informer_stops_after_ten_minutes_without_a_read_or_a_watcher(cluster):
    async def informers_left_after_each_sweep():
        upstream = Upstream(Keyring(str(cluster.kubeconfig), None, {}))
        registry = Registry(upstream, Config.model_validate({"onDemand": ["pods"]}))
        on_demand = OnDemand(registry, Discovery(upstream))
        while not await on_demand.start_for(read_of("/api/v1/namespaces/default/pods")):
            on_demand.sweep(clock.now())
        (entry,) = registry.entries.values()
        left, began = [], clock.now()
        for minute, watchers in [(9, 0), (11, 1), (20, 0), (22, 0)]:
            entry.informer.watchers_awaiting_sync = watchers
            on_demand.sweep(began + 60 * minute)
            left.append(len(registry.entries))
        await upstream.close()
        return left

    assert asyncio.run(informers_left_after_each_sweep()) == [1, 1, 1, 0]
