import asyncio
import json

import uvloop

from cachesvc.upstream.auth.rotation import RotatingCredentials
from cachesvc.upstream.client import Purpose, Request, Upstream
from tests.support.objects import configmap


def test_list_arrives_whole_when_its_reader_is_slower_than_the_apiserver(cluster, api, namespace):
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    for number in range(14):
        api.post(path, configmap(f"c{number}", data={"text": "x" * 100_000})).ok()

    async def read_slowly(upstream, limit):
        body = b""
        async with upstream.open(Request(Purpose.INFORMER, f"{path}?limit={limit}")) as response:
            await asyncio.sleep(0.3)
            while chunk := await response.next_chunk():
                body += chunk
                await asyncio.sleep(0.02)
        return len(json.loads(body)["items"])

    async def read_each_size():
        upstream = Upstream(RotatingCredentials(str(cluster.kubeconfig), None, {}))
        try:
            return await asyncio.gather(*(read_slowly(upstream, limit) for limit in range(5, 15)))
        finally:
            await upstream.close()

    assert uvloop.run(read_each_size()) == list(range(5, 15))
