import asyncio
import gc
import weakref

from cachesvc.config.schema import Config
from cachesvc.informers.registry import Registry, Source, Want
from cachesvc.kube.resources import Resource
from cachesvc.kube.scope import Scope
from cachesvc.upstream.client import Upstream
from cachesvc.upstream.keyring import Keyring


def test_removal_frees_the_store_without_a_garbage_collection(cluster):
    async def what_is_left():
        upstream = Upstream(Keyring(str(cluster.kubeconfig), None, {}))
        registry = Registry(upstream, Config())
        registry.want(Source.API, [Want(Scope(Resource("", "v1", "namespaces")), Source.API)])
        (entry,) = registry.entries.values()
        while not entry.informer.loaded:
            await entry.informer.changed()
        references = [weakref.ref(entry.informer.store), weakref.ref(entry.informer.feed.history)]
        registry.want(Source.API, [])
        await upstream.close()
        return [reference() for reference in references]

    gc.disable()
    try:
        assert asyncio.run(what_is_left()) == [None, None]
    finally:
        gc.enable()
