import asyncio
import gc
import weakref

from cachesvc.config.schema import Config
from cachesvc.informers.manager.registry import Registry, Source, Want
from cachesvc.kube.resources import Resource
from cachesvc.kube.scope import Scope
from cachesvc.upstream.auth.rotation import RotatingCredentials
from cachesvc.upstream.client import Upstream


def test_removal_frees_the_store_without_a_garbage_collection(cluster):
    async def what_is_left():
        upstream = Upstream(RotatingCredentials(str(cluster.kubeconfig), None, {}))
        registry = Registry(upstream, Config())
        registry.want(Source.API, [Want(Scope(Resource("", "v1", "namespaces")), Source.API)])
        (entry,) = registry.registered.values()
        while not entry.informer.replica:
            await entry.informer.changed()
        references = [weakref.ref(entry.informer.replica.store), weakref.ref(entry.informer.replica.history)]
        registry.want(Source.API, [])
        await upstream.close()
        return [reference() for reference in references]

    gc.disable()
    try:
        assert asyncio.run(what_is_left()) == [None, None]
    finally:
        gc.enable()
