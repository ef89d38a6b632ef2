"""Timeouts and memory limits of members. The cache runs in this process, so that no test must reach them."""

import asyncio
import contextlib

import pytest

from cachesvc import clock
from cachesvc.config.schema import Config
from cachesvc.informers.answers import Forward, Pending
from cachesvc.informers.cache import Cache
from cachesvc.informers.manager import tenants
from cachesvc.informers.manager.manager import Manager
from cachesvc.informers.reads.waiting import LONGEST_LOAD_WAIT
from cachesvc.kube import Reason
from cachesvc.upstream.auth.rotation import RotatingCredentials
from cachesvc.upstream.client import Upstream
from tests.integration.tenants.test_membership import MAPS, filled
from tests.support.hop import informer_watch
from tests.support.managed import configmaps_in
from tests.support.parts import read_of


class Running:
    def __init__(self, manager):
        self.manager, self.cache = manager, Cache(manager)

    async def listed(self):
        """The names in a merged list, and its warnings."""
        answer = self.cache.resolve(read_of(MAPS), clock.now())
        hit = await answer.answer() if isinstance(answer, Pending) else answer
        return [each.key.partition("/")[2] for each in hit.objects], "\n".join(hit.origin.warnings)

    def informer_in(self, namespace):
        running = self.manager.registry.running
        return next((each for each in running if each.scope.selector.namespace == namespace), None)

    def outgrow(self, namespace):
        """As the memory budget does to its largest store."""
        self.manager.registry._running.reflectors[self.informer_in(namespace)]._footprint.give_way()

    def reload(self):
        self.manager.registry.reconfigure(self.manager.registry.config)


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


@pytest.fixture
def run(hop, tenancy, tmp_path):
    async def run_with(scenario, config):
        upstream = Upstream(RotatingCredentials(str(hop.kubeconfig(tmp_path / "kubeconfig")), None, {}))
        running = Running(Manager(upstream, Config.model_validate(config)))
        chores = asyncio.gather(*running.manager.chores())
        try:
            await scenario(running)
        finally:
            chores.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await chores
            await upstream.close()

    merged = {"resource": "v1/configmaps", "namespaceSelector": tenancy.selector, "allNamespaces": "merge"}
    return lambda scenario, **config: asyncio.run(run_with(scenario, config or {"resources": [merged]}))


def test_the_first_answer_leaves_out_a_member_that_has_not_loaded_in_time(
    api, hop, tenancy, run, monkeypatch
):
    _, hanging = filled(api, tenancy, "a"), filled(api, tenancy, "b")
    rule = hop.on(lambda seen: seen.path == hanging.path, held=True)

    async def scenario(running):
        first = asyncio.create_task(running.listed())
        await until(lambda: any(each.entered for each in running.manager.tenants.entries.values()))
        assert not (await asyncio.wait([first], timeout=0.2))[0] and not running.manager.is_ready()
        monkeypatch.setattr(tenants, "FIRST_MEMBERS_TIMEOUT", 0.2)
        left_out = f"cachesvc leaves out the namespace {hanging.namespace} (v1/configmaps is syncing)"
        assert (await first, running.manager.is_ready()) == ((["a"], left_out), True)
        rule.held = False
        await until(lambda: all(not each.waiting for each in running.manager.tenants.entries.values()))
        assert await running.listed() == (["a", "b"], "")

    run(scenario)


def test_a_member_that_does_not_fit_at_first_is_left_out_and_fails_readiness(api, hop, tenancy, run):
    _, large = filled(api, tenancy, "a"), filled(api, tenancy, "b")
    rule = hop.on(lambda seen: seen.path == large.path, held=True)

    async def scenario(running):
        await until(lambda: running.informer_in(large.namespace))
        running.outgrow(large.namespace)
        left_out = f"cachesvc leaves out the namespace {large.namespace} (v1/configmaps is oversized)"
        assert (await running.listed(), running.manager.is_ready()) == ((["a"], left_out), False)
        rule.held = False
        running.reload()
        await until(running.manager.is_ready)
        await until(lambda: all(not each.waiting for each in running.manager.tenants.entries.values()))
        assert await running.listed() == (["a", "b"], "")

    run(scenario)


def test_a_member_that_outgrows_the_budget_keeps_its_last_state_and_fails_readiness(api, tenancy, run):
    _, large = filled(api, tenancy, "a"), filled(api, tenancy, "b")

    async def scenario(running):
        await until(running.manager.is_ready)
        running.outgrow(large.namespace)
        await until(lambda: not running.manager.is_ready())
        large.create("missed")
        stale = f"cachesvc shows the last known state of the namespace {large.namespace} (oversized)"
        assert await running.listed() == (["a", "b"], stale)
        running.reload()
        await until(running.manager.is_ready)
        async with asyncio.timeout(30):
            while await running.listed() != (["a", "b", "missed"], ""):
                await asyncio.sleep(0.01)

    run(scenario)


def test_outgrowing_the_budget_fails_readiness_for_a_queues_source_alone(new_namespace, run):
    forwardable, source = new_namespace(), new_namespace()

    async def scenario(running):
        await until(running.manager.is_ready)
        for namespace, stays_ready in ((forwardable, True), (source, False)):
            running.outgrow(namespace)
            await asyncio.sleep(0)
            assert running.informer_in(namespace).health.state == "oversized"
            assert running.manager.is_ready() is stays_ready
        running.reload()
        await until(running.manager.is_ready)

    plain, queued = ({"resource": "v1/configmaps", "namespaces": [each]} for each in (forwardable, source))
    run(scenario, resources=[plain], queues=[{"name": "maps", "for": queued}])


def test_writes_resume_30_s_after_a_leave(api, tenancy, run, monkeypatch):
    namespace = filled(api, tenancy, "a").namespace

    async def scenario(running):
        await until(running.manager.is_ready)
        before = clock.now()
        tenancy.leave(namespace)
        await until(lambda: running.cache.refusal_of_write(namespace))
        for moment, is_held in ((before + 30, True), (clock.now() + 30.01, False)):
            with monkeypatch.context() as patch:
                patch.setattr(clock, "now", lambda moment=moment: moment)
                assert bool(running.cache.refusal_of_write(namespace)) is is_held

    run(scenario)


def test_a_list_stops_waiting_for_an_on_demand_informer_that_does_not_fit(hop, namespace, run):
    hop.on(informer_watch, held=True)

    async def scenario(running):
        await until(running.manager.is_ready)
        pending = running.cache.resolve(read_of(configmaps_in(namespace)), clock.now())
        listing = asyncio.create_task(pending.answer())
        await until(lambda: running.informer_in(namespace))
        assert not listing.done()
        running.outgrow(namespace)
        assert await asyncio.wait_for(listing, LONGEST_LOAD_WAIT / 2) == Forward(Reason.OVERSIZED)

    run(scenario, onDemand=["configmaps"])
