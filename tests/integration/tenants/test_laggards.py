"""A merged read passes over a member that hangs, and waits for members that are slow together."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from cachesvc.informers.reflector.lookups import MOST_FOR_A_RESOURCE
from tests.integration.tenants.test_membership import MAPS, filled
from tests.support.hop import informer_watch
from tests.support.managed import configmaps_in
from tests.support.objects import configmap
from tests.support.parity import url
from tests.support.tenants import warnings_of
from tests.support.waiting import wait_until


def at_least(sidecar, version):
    return sidecar.get(url(MAPS, resourceVersion=version, resourceVersionMatch="NotOlderThan")).ok()


@pytest.mark.parametrize("fault", [{"held": True}, {"answer": (500, {}, b"{}")}], ids=["hang", "fail"])
def test_members_whose_lists_get_no_answer_are_passed_over_until_they_do(
    api, stage, tenancy, namespace, fault
):
    # Enough to take every place for lookups, and the first choice for a control request.
    count = MOST_FOR_A_RESOURCE if "held" in fault else 1
    troubled = [filled(api, tenancy, f"t{number}").namespace for number in range(count)]
    quiet, busy = filled(api, tenancy, "u"), filled(api, tenancy, "v")
    sidecar = stage.merge("v1/configmaps")
    sidecar.get(MAPS).ok()
    rule = stage.hop.on(lambda seen: seen.from_sidecar and f"{tenancy.value}-t" in seen.path, **fault)
    for name in "xy":
        quiet.create(name)
        version = busy.create(name)
        if name == "x":  # No member has this version, so the healthy ones must confirm it too.
            version = api.post(configmaps_in(namespace), configmap(name)).ok().version
        listed = at_least(sidecar, version)
        assert (listed.names.count(name), len(listed.names) > count) == (2, True)
        assert f" {', '.join(troubled)} (behind a write or a version)" in warnings_of(listed)
        assert quiet.namespace not in warnings_of(listed)
    rule.held, rule.times = False, 0
    wait_until(lambda: not warnings_of(at_least(sidecar, version)))


def test_members_that_are_all_slow_are_waited_for(api, stage, tenancy):
    quiet, busy = filled(api, tenancy, "a"), filled(api, tenancy, "b")
    slow = stage.hop.on(lambda seen: seen.from_sidecar and seen.path.endswith("/configmaps"))
    sidecar = stage.merge("v1/configmaps")
    sidecar.get(MAPS).ok()
    slow.lag = 0.5
    sidecar.post(busy.path, configmap("written")).ok()
    listed = sidecar.get(MAPS).ok()
    assert (listed.names, warnings_of(listed)) == (["a", "b", "written"], "")
    listed = at_least(sidecar, quiet.create("elsewhere"))
    assert (listed.names, warnings_of(listed)) == (["a", "elsewhere", "b", "written"], "")


def test_member_that_disconnects_while_a_read_waits_for_its_write_is_named(api, stage, tenancy):
    other, cut = filled(api, tenancy, "a"), filled(api, tenancy, "b")
    events = stage.hop.on(lambda seen: informer_watch(seen) and seen.path == cut.path)
    sidecar = stage.merge("v1/configmaps")
    sidecar.get(MAPS).ok()
    events.held = True
    sidecar.post(cut.path, configmap("written")).ok()
    # With no control request answered, the read does not give up on the member.
    stage.hop.on(lambda seen: seen.from_sidecar and seen.path.endswith("/configmaps"), held=True)
    stage.hop.requests.clear()
    with ThreadPoolExecutor() as pool:
        listing = pool.submit(sidecar.get, MAPS)
        wait_until(lambda: any(seen.path == other.path for seen in stage.hop.requests))
        events.cut_after, events.held = 0, False
        listed = listing.result().ok()
    assert listed.names == ["a", "b"]
    assert f"{cut.namespace} (disconnected)" in warnings_of(listed)
