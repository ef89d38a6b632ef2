import json

import uvloop

from cachesvc.kube import Scope, Selector
from cachesvc.kube.resources import Resource
from cachesvc.upstream.auth.rotation import RotatingCredentials
from cachesvc.upstream.client import Purpose, Upstream
from cachesvc.upstream.listwatch import ListWatch
from tests.support.objects import configmap


def test_large_objects_after_small_ones_come_a_few_at_a_time(cluster, api, namespace):
    path, selector = f"/api/v1/namespaces/{namespace}/configmaps", Selector(namespace)
    for number in range(62):
        api.post(path, configmap(f"c{number:02}", data={"text": "x" * (number >= 50) * 1_000_000})).ok()

    async def read():
        upstream = Upstream(RotatingCredentials(str(cluster.kubeconfig), None, {}))
        listwatch = ListWatch(upstream, Scope(Resource("", "v1", "configmaps"), selector))
        try:
            return [page async for page in listwatch.pages(Purpose.INFORMER, selector, metadata_only=False)]
        finally:
            await upstream.close()

    parts = uvloop.run(read())
    assert [json.loads(bytes(item)) for part in parts for item in part.items] == api.get(path).json["items"]
    assert max(sum(map(len, part.items)) for part in parts) < 6_000_000
    assert parts[-1].version > 0
