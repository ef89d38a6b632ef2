"""Verifies every informer: when asked, and each `verifyInterval`."""

import asyncio
import logging
import random

from cachesvc import clock
from cachesvc.informers.informer import Informer
from cachesvc.informers.reflector.verify import Verification, verify
from cachesvc.informers.registry.registry import Registry

log = logging.getLogger(__name__)


async def verify_all(registry: Registry, with_bodies: bool) -> list[Verification]:
    resolvers = {informer: registry.resolver_of(informer) for informer in registry.running}

    async def verify_one(informer: Informer) -> Verification:
        async with registry.shared.verifying:
            return await verify(informer, resolvers[informer], with_bodies)

    return await asyncio.gather(*map(verify_one, resolvers))


async def verify_now_and_then(registry: Registry) -> None:
    while True:
        # The jitter keeps replicas that started together apart. The interval may change at a reload.
        began, jitter = clock.now(), random.uniform(0.9, 1.1)
        while True:
            await asyncio.sleep(min(1, registry.config.verify_interval / 10))
            if clock.now() - began >= jitter * registry.config.verify_interval:
                break
        for each in await verify_all(registry, with_bodies=False):
            if each.error:
                log.info("%s could not be verified: %s", each.scope, each.error)
