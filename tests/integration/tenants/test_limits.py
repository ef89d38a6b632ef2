"""Timeouts and memory limits of members. The cache runs in this process, so that no test must reach them."""

import asyncio
import contextlib
import gc
import re

import pytest

from cachesvc import clock
from cachesvc.config.schema import Config
from cachesvc.informers.answers import Forward, Reject, settled
from cachesvc.informers.cache import Cache
from cachesvc.informers.entries import members, tenants
from cachesvc.informers.merged import health
from cachesvc.informers.reads.informer import LONGEST_LOAD_WAIT
from cachesvc.informers.reflector import phases
from cachesvc.kube import Reason
from cachesvc.store import StoredObject
from cachesvc.upstream.auth.rotation import RotatingCredentials
from cachesvc.upstream.client import Upstream
from tests.integration.tenants.test_membership import MAPS, filled, in_namespace
from tests.support.hop import informer_watch
from tests.support.managed import configmaps_in
from tests.support.objects import crd, install_crd
from tests.support.parity import url
from tests.support.parts import drained, read_of


class Running:
    def __init__(self, cache):
        self.cache = cache

    async def read(self, path):
        return await settled(self.cache.resolve(read_of(path), clock.now()))

    async def listed(self, path=MAPS):
        """The names in a merged list, or its error."""
        if isinstance(answer := await self.read(path), Reject):
            return f"{answer.status.code} {answer.status.message}"
        return [each.key.partition("/")[2] for each in answer.objects]

    async def watch(self):
        return (await self.read(url(MAPS, watch=1))).subscription

    def health_in(self, namespace):
        return (informer := self.informer_in(namespace)) and informer.health

    def informer_in(self, namespace):
        running = self.cache.registry.running
        return next((each for each in running if each.scope.selector.namespace == namespace), None)

    def outgrow(self, namespace):
        """As the memory budget does to its largest store."""
        self.cache.registry.reflector_of(self.informer_in(namespace))._footprint.give_way()

    def reload(self):
        self.cache.registry.reconfigure(self.cache.registry.config)


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


@pytest.fixture
def run(hop, tenancy, operator, tmp_path, monkeypatch):
    for module in (phases, tenants):
        monkeypatch.setattr(module, "REFUSAL_GRACE", 1.5)

    async def run_with(scenario, token, config):
        upstream = Upstream(
            RotatingCredentials(str(hop.kubeconfig(tmp_path / "kubeconfig", token)), None, {})
        )
        running = Running(Cache(upstream, Config.model_validate(config)))
        tasks = asyncio.gather(*running.cache.background_tasks())
        try:
            await scenario(running)
        finally:
            tasks.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await tasks
            await upstream.close()

    merged = {"resource": "v1/configmaps", "namespaceSelector": tenancy.selector, "allNamespaces": "merge"}
    return lambda scenario, **config: asyncio.run(
        run_with(scenario, None if config else operator.token, config or {"resources": [merged]})
    )


def test_a_member_that_has_not_loaded_in_time_fails_only_the_lists_that_need_it(
    api, hop, tenancy, run, monkeypatch
):
    loaded, hanging = filled(api, tenancy, "a"), filled(api, tenancy, "b")
    rule = hop.on(lambda seen: seen.path == hanging.path, held=True)

    async def scenario(running):
        first = asyncio.create_task(running.listed())
        await until(lambda: any(each.entered for each in running.cache.tenants.entries.values()))
        assert not (await asyncio.wait([first], timeout=0.2))[0] and not running.cache.is_ready()
        with monkeypatch.context() as patch:
            for module in (tenants, health):
                patch.setattr(module, "FIRST_MEMBERS_TIMEOUT", 0.2)
            assert re.match(f"503 .*{hanging.namespace} has yet to load", await first)
            await until(running.cache.is_ready)
        assert await running.listed(in_namespace(loaded.namespace)) == ["a"]
        rule.held = False
        assert await running.listed() == ["a", "b"]

    run(scenario)


def test_a_first_refusal_is_not_believed_until_it_has_lasted(api, hop, tenancy, run):
    _, glitching = filled(api, tenancy, "a"), filled(api, tenancy, "b")
    # So many that each would wait long for its turn to try again.
    for number in range(12):
        filled(api, tenancy, f"refused{number}", granted=False)
    hop.on(lambda seen: seen.path == glitching.path, times=1, delay=0.3, answer=(403, {}, b"{}"))

    async def scenario(running):
        assert await running.listed() == ["a", "b"]

    run(scenario)


def test_a_view_that_is_refused_everywhere_is_not_ready_and_not_empty(api, tenancy, operator, run):
    refused = filled(api, tenancy, "a", granted=False)

    async def scenario(running):
        assert re.match(f"503 .*{refused.namespace} is refused", await running.listed())
        assert not running.cache.is_ready()
        operator.grant(refused.namespace)
        await until(running.cache.is_ready)
        assert await running.listed() == ["a"]

    run(scenario)


def test_a_refused_member_leaves_only_once_it_is_terminating(api, hop, tenancy, operator, run):
    _, doomed = filled(api, tenancy, "a"), filled(api, tenancy, "b")

    async def scenario(running):
        watch = await running.watch()
        operator.revoke(doomed.namespace)
        hop.cut(lambda seen: informer_watch(seen) and seen.path == doomed.path)
        await until(lambda: running.health_in(doomed.namespace).lasting_refusal)
        assert (await running.listed(), drained(watch)) == (["a", "b"], [])
        api.delete(f"/api/v1/namespaces/{doomed.namespace}").ok()
        await until(lambda: not running.informer_in(doomed.namespace))
        assert await running.listed() == ["a"]
        assert [each[:2] for each in drained(watch)] == [("DELETED", f"{doomed.namespace}/b")]

    run(scenario)


def test_a_deleted_crd_gives_404_as_on_the_apiserver(api, tenancy, group, run):
    tenancy.create("a")
    install_crd(api, crd(group))
    widgets = f"/apis/{group}/v1/widgets"

    async def scenario(running):
        assert await running.listed(widgets) == []
        api.delete(f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.{group}").ok()
        await until(lambda: running.health_in(f"{tenancy.value}-a").lasting_refusal)
        assert (await running.listed(widgets)).startswith(f"{api.get(widgets).status} ")

    defaults = {"namespaceSelector": tenancy.selector, "allNamespaces": "merge"}
    run(scenario, defaults=defaults, resources=[f"{group}/v1/widgets"])


def test_more_namespaces_than_the_limit_are_refused_until_enough_have_left(api, tenancy, run, monkeypatch):
    monkeypatch.setattr(members, "MOST_MEMBERS", 2)
    namespaces = [filled(api, tenancy, suffix).namespace for suffix in "abcd"]

    async def scenario(running):
        assert re.match("503 .*selects 4 namespaces, and the limit is 2", await running.listed())
        assert not running.cache.is_ready()
        for namespace in namespaces[:2]:
            tenancy.leave(namespace)
        await until(running.cache.is_ready)
        assert await running.listed() == ["c", "d"]

    run(scenario)


def test_a_member_that_does_not_fit_at_first_fails_lists_and_readiness(api, hop, tenancy, run):
    _, large = filled(api, tenancy, "a"), filled(api, tenancy, "b")
    rule = hop.on(lambda seen: seen.path == large.path, held=True)

    async def scenario(running):
        await until(lambda: running.informer_in(large.namespace))
        running.outgrow(large.namespace)
        assert re.match(f"503 .*{large.namespace} does not fit in maxMemory", await running.listed())
        assert not running.cache.is_ready()
        rule.held = False
        running.reload()
        await until(running.cache.is_ready)
        await until(lambda: all(not each.waiting for each in running.cache.tenants.entries.values()))
        assert await running.listed() == ["a", "b"]

    run(scenario)


def test_a_member_that_outgrows_the_budget_is_freed_and_leaves_no_ghosts(api, tenancy, run):
    small, large = filled(api, tenancy, "a"), filled(api, tenancy, "b")

    async def scenario(running):
        watch = await running.watch()
        running.outgrow(large.namespace)
        await until(lambda: not running.cache.is_ready())
        api.delete(f"{large.path}/b").ok()
        assert re.match(f"503 .*{large.namespace} does not fit in maxMemory", await running.listed())
        gc.collect()
        assert not any(
            isinstance(it, StoredObject) and it.key == f"{large.namespace}/b" for it in gc.get_objects()
        )

        small.create("more")
        await until(lambda: not watch.caught_up)
        assert [each[:2] for each in drained(watch)] == [("ADDED", f"{small.namespace}/more")]
        assert await running.listed(in_namespace(small.namespace)) == ["a", "more"]
        running.reload()
        await until(running.cache.is_ready)
        assert (await running.listed(), watch.error.code) == (["a", "more"], 410)

    run(scenario)


def test_outgrowing_the_budget_fails_readiness_for_a_queues_source_alone(new_namespace, run):
    forwardable, source = new_namespace(), new_namespace()

    async def scenario(running):
        await until(running.cache.is_ready)
        for namespace, stays_ready in ((forwardable, True), (source, False)):
            running.outgrow(namespace)
            await asyncio.sleep(0)
            assert running.informer_in(namespace).health.state == "oversized"
            assert running.cache.is_ready() is stays_ready
        running.reload()
        await until(running.cache.is_ready)

    plain, queued = ({"resource": "v1/configmaps", "namespaces": [each]} for each in (forwardable, source))
    run(scenario, resources=[plain], queues=[{"name": "maps", "for": queued}])


def test_a_list_stops_waiting_for_an_on_demand_informer_that_does_not_fit(hop, namespace, run):
    hop.on(informer_watch, held=True)

    async def scenario(running):
        await until(running.cache.is_ready)
        pending = running.cache.resolve(read_of(configmaps_in(namespace)), clock.now())
        listing = asyncio.create_task(pending.answer())
        await until(lambda: running.informer_in(namespace))
        assert not listing.done()
        running.outgrow(namespace)
        async with asyncio.timeout(LONGEST_LOAD_WAIT / 2):
            assert await listing == Forward(Reason.OVERSIZED)

    run(scenario, onDemand=["configmaps"])
