"""A merged list holds every member and the client's own writes however the watches lag, or is an error."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integration.tenants.test_membership import MAPS, WATCHER, changes, filled, follow, in_namespace
from tests.support.hop import Rule, informer_watch
from tests.support.managed import configmaps_in
from tests.support.objects import configmap
from tests.support.parity import url
from tests.support.sidecar import LIVE
from tests.support.tenants import selectors_of, warnings_of
from tests.support.waiting import wait_until

NAMESPACES = "/api/v1/namespaces"


def at_least(version):
    return url(MAPS, resourceVersion=version, resourceVersionMatch="NotOlderThan")


def started(stage, *resources):
    sidecar = stage.merge(*resources or ["v1/configmaps"])
    sidecar.get(MAPS).ok()
    return sidecar


def test_a_list_waits_for_a_late_watch_and_its_watchers_miss_no_event(api, stage, tenancy):
    late, _ = filled(api, tenancy, "a"), filled(api, tenancy, "b")
    tap, sidecar = stage.tap(late.namespace), started(stage)
    tap.lag = 0.6
    with follow(sidecar) as watch:
        sidecar.post(late.path, configmap("new")).ok()
        listed = sidecar.get(MAPS).ok()
        assert (listed.names, warnings_of(listed)) == (["a", "new", "b"], "")
        sidecar.delete(f"{late.path}/new").ok()
        assert sidecar.get(MAPS).ok().names == ["a", "b"]
        watch.wait_for(2)
    assert watch.summary == [("ADDED", "new"), ("DELETED", "new")]


def test_a_second_watch_overtakes_one_that_hangs(api, stage, tenancy):
    stuck, _ = filled(api, tenancy, "a"), filled(api, tenancy, "b")
    sidecar = started(stage)
    with follow(sidecar) as watch:
        # An informer asks for a second watch only once it has settled into its first.
        wait_until(lambda: int(sidecar.get(MAPS).headers["Age"]))
        stage.hop.on(lambda seen: seen.from_sidecar and not seen.is_watch, held=True)
        stage.hop.silence(lambda seen: informer_watch(seen) and seen.path == stuck.path)
        sidecar.post(stuck.path, configmap("new")).ok()
        sidecar.patch(f"{stuck.path}/new", {"data": {"step": "2"}}).ok()
        assert sidecar.get(MAPS).ok().names == ["a", "new", "b"]
        wait_until(lambda: watch.summary == [("ADDED", "new"), ("MODIFIED", "new")])


def test_a_list_overtakes_watches_that_hang_and_a_watch_from_it_takes_nothing_back(api, stage, tenancy):
    stuck, _ = filled(api, tenancy, "a"), filled(api, tenancy, "b")
    tap, sidecar = stage.tap(stuck.namespace), started(stage)
    with follow(sidecar) as earlier:
        tap.held = True
        for step in "12":
            sidecar.patch(f"{stuck.path}/a", {"data": {"step": step}}).ok()
        listed = sidecar.get(MAPS, WATCHER).ok()
        assert listed.json["items"][0]["data"] == {"step": "2"}
        with follow(sidecar, version=listed.version) as later:
            tap.held = False
            stuck.create("end")
            wait_until(lambda: ("ADDED", "end") in later.summary and ("ADDED", "end") in earlier.summary)
    assert changes(later) == [("ADDED", "end")]
    assert earlier.events[-2]["object"]["data"] == {"step": "2"}


def test_a_member_that_cannot_be_read_fails_only_the_lists_that_could_return_its_write(api, stage, tenancy):
    stuck, healthy = filled(api, tenancy, "a"), filled(api, tenancy, "b")
    rule = stage.hop.on(lambda seen: seen.from_sidecar and seen.path == stuck.path)
    sidecar = started(stage)
    rule.held = True
    sidecar.post(stuck.path, configmap("late", {"late": "yes"})).ok()
    with ThreadPoolExecutor() as pool:
        whole = pool.submit(sidecar.get, MAPS)
        assert sidecar.get(url(MAPS, labelSelector="!late")).ok().names == ["a", "b"]
        assert sidecar.get(in_namespace(healthy.namespace), LIVE).ok().names == ["b"]
        refused = whole.result()
    assert (refused.status, refused.outcome) == (503, "fence")
    assert f"the namespace {stuck.namespace} is behind" in refused.json["message"]
    rule.held = False
    assert sidecar.get(MAPS).ok().names == ["a", "late", "b"]


@pytest.mark.parametrize("how", ["no-cache", "max-age", "version", "watching"])
def test_a_fresh_list_confirms_every_member_and_who_they_are(api, stage, tenancy, how):
    late, leaving = filled(api, tenancy, "a"), filled(api, tenancy, "b")
    joining = filled(api, tenancy, "c", joined=False)
    watches, sidecar = stage.hop.on(informer_watch), started(stage)
    with follow(sidecar):
        watches.held = True
        tenancy.leave(leaving.namespace)
        tenancy.join(joining.namespace)
        version = late.create("new")
        if how == "max-age":
            wait_until(lambda: int(sidecar.get(MAPS).headers["Age"]) > 1)
        # The newcomer must be able to load.
        stage.hop.rules.insert(0, Rule(lambda seen: seen.path == joining.path))
        headers = {"no-cache": LIVE, "max-age": {"Cache-Control": "max-age=0"}, "watching": WATCHER}.get(how)
        listed = sidecar.get(at_least(version) if how == "version" else MAPS, headers).ok()
    assert (listed.names, listed.outcome, listed.version >= version) == (["a", "new", "c"], "hit", True)


def test_a_version_that_the_cluster_has_not_reached_gets_the_apiservers_504(api, stage, tenancy):
    quiet = filled(api, tenancy, "a")
    future = started(stage).get(at_least(quiet.create("x") + 10**6))
    assert (future.status, future.json["details"]["causes"][0]["reason"]) == (504, "ResourceVersionTooLarge")


@pytest.mark.parametrize("labelled_through_sidecar", [True, False])
def test_a_list_shows_a_write_in_a_namespace_whose_label_has_yet_to_arrive(
    api, stage, tenancy, labelled_through_sidecar
):
    filled(api, tenancy, "a")
    newcomer = tenancy.create("b", joined=False)
    tap = stage.hop.on(lambda seen: informer_watch(seen) and seen.path == NAMESPACES)
    sidecar = started(stage)
    tap.lag = 0.3
    label = (f"{NAMESPACES}/{newcomer}", {"metadata": {"labels": {"tenant": tenancy.value}}})
    first, second = (api.post, sidecar.patch) if labelled_through_sidecar else (api.patch, sidecar.post)
    create = (configmaps_in(newcomer), configmap("new"))
    first(*create if labelled_through_sidecar else label).ok()
    second(*label if labelled_through_sidecar else create).ok()
    assert sidecar.get(MAPS).ok().names == ["a", "new"]


def test_a_list_shows_what_won_a_conflict_in_a_namespace_whose_label_has_yet_to_arrive(api, stage, tenancy):
    filled(api, tenancy, "a")
    newcomer = filled(api, tenancy, "b", joined=False)
    tap = stage.hop.on(lambda seen: informer_watch(seen) and seen.path == NAMESPACES)
    sidecar = started(stage)
    tap.lag = 0.6
    tenancy.join(newcomer.namespace)
    assert sidecar.post(newcomer.path, configmap("b")).status == 409
    assert sidecar.get(MAPS).ok().names == ["a", "b"]


def test_a_list_shows_a_write_in_a_namespace_that_has_only_just_been_permitted(api, stage, tenancy, operator):
    filled(api, tenancy, "a")
    sidecar, newcomer = started(stage), tenancy.create("b", granted=False)
    wait_until(lambda: selectors_of(sidecar)[0]["refused"])
    operator.grant(newcomer)
    sidecar.post(configmaps_in(newcomer), configmap("new")).ok()
    assert sidecar.get(MAPS).ok().names == ["a", "new"]


def test_a_refused_member_sets_the_age_and_stops_only_reads_that_limit_it(api, stage, tenancy, operator):
    healthy, revoked = filled(api, tenancy, "a"), filled(api, tenancy, "b")
    sidecar = started(stage)
    sidecar.get(revoked.path, LIVE).ok()
    operator.revoke(revoked.namespace)
    # Its watch is still open, but no list can confirm it.
    assert sidecar.get(at_least(healthy.create("x"))).ok().names == ["a", "x", "b"]
    assert sidecar.get(MAPS, LIVE).status == 503

    stage.hop.cut(lambda seen: informer_watch(seen) and seen.path == revoked.path)
    wait_until(lambda: "(forbidden)" in warnings_of(sidecar.get(MAPS)))
    api.delete(f"{revoked.path}/b").ok()
    wait_until(lambda: int(sidecar.get(MAPS).headers["Age"]) > 1)
    # That may be the age of the Namespaces, which loaded just before it.
    wait_until(lambda: any(it["ageSeconds"] > 2 for it in sidecar.informers() if it["state"] == "forbidden"))
    listed = sidecar.get(at_least(healthy.create("y"))).ok()
    assert (listed.names, int(listed.headers["Age"]) > 1) == (["a", "x", "y", "b"], True)
    bounded = {"Cache-Control": "max-age=1"}
    refused = sidecar.get(MAPS, bounded)
    assert (refused.status, revoked.namespace in refused.json["message"]) == (503, True)
    assert sidecar.get(in_namespace(healthy.namespace), bounded).ok().names == ["a", "x", "y"]


def test_a_member_past_max_staleness_fails_lists_while_watches_go_on(api, stage, tenancy):
    healthy, cut = filled(api, tenancy, "a"), filled(api, tenancy, "b")
    sidecar = started(stage)
    with follow(sidecar) as watch:
        stage.hop.on(lambda seen: seen.path == cut.path, answer=(500, {}, b"{}"))
        stage.hop.cut(lambda seen: seen.path == cut.path)
        stage.merge("v1/configmaps", maxStaleness="500ms")
        refused = wait_until(
            lambda: "maxStaleness" in (it := sidecar.get(MAPS)).json.get("message", "") and it
        )
        assert cut.namespace in refused.json["message"]
        assert (refused.status, refused.outcome) == (503, "too-stale")
        # This one has been as silent, but a list can confirm it.
        assert sidecar.get(in_namespace(healthy.namespace)).ok().names == ["a"]
        healthy.create("x")
        watch.wait_for(1)
    assert watch.summary == [("ADDED", "x")]
