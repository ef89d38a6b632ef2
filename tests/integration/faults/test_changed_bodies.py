"""A body changes while its version does not: a CRD gains a default, or the apiserver is upgraded."""

import json

import pytest
import yaml

from tests.integration.faults.cases import Case
from tests.support.faults import refusal, resumed_watch
from tests.support.hop import informer_watch
from tests.support.mirror import by_name
from tests.support.objects import CRDS, crd, custom, install_crd
from tests.support.parity import METADATA
from tests.support.waiting import wait_until

TEXT = {"type": "string"}

# An atomic list, so `managedFields` names nothing inside it.
FIRST = {"a": TEXT, "steps": {"type": "array", "items": {"type": "object", "properties": {"name": TEXT}}}}
UPGRADED = FIRST | {"b": TEXT, "c": TEXT | {"default": "new"}}


def schema(fields):
    spec = {"type": "object", "properties": fields}
    return {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}


@pytest.fixture
def widgets(rig, api, group, namespace):
    install_crd(api, crd(group, versions=("v1", "v2"), schema=schema(FIRST), subresources={}))
    with Case(*rig, api, namespace, f"{group}/v1/widgets") as case:
        case.create("old", "older", spec={"a": "1"})
        case.stream = case.tap()
        yield case.start()
    api.delete(f"{CRDS}/widgets.{group}").ok()


@pytest.fixture
def upgrade(api, group, widgets):
    def edit():
        patch = [
            {"op": "replace", "path": f"/spec/versions/{n}/schema", "value": schema(UPGRADED)} for n in (0, 1)
        ]
        api.patch(f"{CRDS}/widgets.{group}", patch, "application/json-patch+json").ok()
        wait_until(lambda: "c" in api.get(f"{widgets.path}/old").ok().json["spec"])

    return edit


def assert_ends_with_the_apiservers_bodies(case, watch):
    def state():
        objects = by_name(watch.listed["items"])
        for event in list(watch.events):
            assert event["type"] in ("ADDED", "MODIFIED"), event
            objects |= by_name([event["object"]])
        return objects

    case.assert_converges()
    wait_until(lambda: state() == case.truth())
    assert not watch.ended


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_write_straight_after_the_edit_is_never_read_back_pruned(widgets, upgrade, group, version):
    sidecar, watch = widgets.sidecar, widgets.watch()
    upgrade()
    written = custom(group, "new", version=version, a="1", b="2")
    sidecar.post(widgets.path.replace("/v1/", f"/{version}/"), written).ok()

    def read_is_a_hit():
        got, listed = sidecar.get(f"{widgets.path}/new").ok(), sidecar.get(widgets.path).ok()
        specs = [got.json["spec"], listed.json["items"][0]["spec"]]
        if specs != [{"a": "1", "b": "2", "c": "new"}] * 2:
            pytest.fail(f"{got.outcome} and {listed.outcome} show {specs}")
        return got.outcome == "hit"

    wait_until(read_is_a_hit)
    assert_ends_with_the_apiservers_bodies(widgets, watch)


def written_elsewhere(widgets, **spec):
    """Returns once the informer has had the event, which the old schema has pruned."""
    # The apiserver closes the watch a second after the edit, and the test must not race that.
    relist = widgets.on(lambda seen: seen.from_sidecar and "fieldSelector" not in seen.query, held=True)
    version = widgets.create("new", spec=spec)
    wait_until(lambda: int(widgets.informer["resourceVersion"]) >= version or widgets.informer["error"])
    return relist


def test_write_made_elsewhere_straight_after_the_edit_is_never_read_pruned(widgets, upgrade):
    upgrade()
    relist = written_elsewhere(widgets, b="2")
    got, listed = widgets.sidecar.get(f"{widgets.path}/new"), widgets.sidecar.get(widgets.path)
    relist.held = False
    assert got.json["spec"]["b"] == listed.json["items"][0]["spec"]["b"] == "2"


@pytest.mark.parametrize("is_relisted", [False, True], ids=["at-once", "after-the-relist"])
def test_update_from_a_pruned_body_with_no_sign_erases_nothing(widgets, is_relisted):
    sidecar, path, steps = widgets.sidecar, f"{widgets.path}/new", [{"name": "kept"}]
    # As the old schema would, but for longer than its one second.
    widgets.stream.edit = lambda line: line.replace(b'"name":"kept"', b"")
    sidecar.catch_up(widgets.path, widgets.create("new", spec={"steps": steps}))
    pruned = sidecar.get(path).ok().json
    assert pruned["spec"]["steps"] == [{}]
    if is_relisted:
        widgets.end()
        widgets.assert_converges()

    def add_label(body):
        return sidecar.put(path, body | {"metadata": body["metadata"] | {"labels": {"seen": "yes"}}}).status

    assert [add_label(pruned), add_label(sidecar.get(path).ok().json)] == [409, 200]
    assert widgets.api.get(path).json["spec"]["steps"] == steps


@pytest.mark.parametrize("is_yaml", [False, True], ids=["merge-patch", "apply-in-yaml"])
def test_patch_that_replaces_a_pruned_list_erases_nothing(widgets, group, is_yaml):
    sidecar, path = widgets.sidecar, f"{widgets.path}/new"
    widgets.stream.edit = lambda line: line.replace(b'"name":"kept"', b"")
    sidecar.catch_up(widgets.path, widgets.create("new", spec={"steps": [{"name": "kept"}]}))

    def add_step():
        steps = [*sidecar.get(path).ok().json["spec"]["steps"], {"name": "added"}]
        if not is_yaml:
            return sidecar.patch(path, {"spec": {"steps": steps}}).status
        body = yaml.safe_dump({"apiVersion": f"{group}/v1", "kind": "Widget", "spec": {"steps": steps}})
        url = f"{path}?fieldManager=test&force=true"
        return sidecar.patch(url, body.encode(), "application/apply-patch+yaml").status

    assert [add_step(), add_step()] == [409, 200]
    assert widgets.api.get(path).json["spec"]["steps"] == [{"name": "kept"}, {"name": "added"}]


def test_update_is_checked_only_after_anothers_event_and_for_a_program_with_no_watch(widgets):
    def checks_for_update(agent):
        before, path = len(widgets.seen(lambda seen: seen.from_sidecar)), f"{widgets.path}/old"
        body = widgets.sidecar.get(f"{path}?resourceVersion=0").ok().json
        body["spec"]["a"] += "1"
        widgets.sidecar.put(path, body, {"User-Agent": agent}).ok()
        return len(widgets.seen(lambda seen: seen.from_sidecar)) - before

    widgets.watch()
    widgets.sidecar.catch_up(widgets.path, widgets.modify("old"))
    assert [checks_for_update("reader"), checks_for_update("reader")] == [1, 0]
    widgets.sidecar.catch_up(widgets.path, widgets.modify("old"))
    assert checks_for_update("watcher") == 0


def test_outdated_managed_fields_cost_one_request_however_many_events_bear_them(widgets):
    entry = {"manager": "m", "operation": "Update", "apiVersion": "other/v0", "fieldsType": "FieldsV1"}
    managed = json.dumps([entry | {"fieldsV1": {"f:spec": {"f:dropped": {}}}}])[:-1].encode()
    widgets.stream.edit = lambda line: line.replace(b'"managedFields":[', b'"managedFields":%b,' % managed)
    for _ in range(3):
        widgets.sidecar.catch_up(widgets.path, widgets.modify("old"))
    assert len(widgets.seen(lambda seen: "fieldSelector" in seen.query)) == 1
    assert widgets.metric("relists_total") == 0


def test_hit_carries_the_apiservers_deprecation_warning(rig, api, group, namespace):
    install_crd(api, crd(group, deprecated=True, deprecationWarning='use "v2", café'))
    with Case(*rig, api, namespace, f"{group}/v1/widgets") as case:
        case.create("a")
        case.start()
        for path in (case.path, f"{case.path}/a"):
            hit, direct = case.sidecar.get(path), api.get(path)
            assert (hit.outcome, hit.headers.get_all("Warning")) == ("hit", [direct.headers["Warning"]])
    api.delete(f"{CRDS}/widgets.{group}").ok()


@pytest.mark.parametrize(
    ("count", "version", "headers"),
    [(1, "v1", {"Accept": METADATA}), (9, "v2", {})],
    ids=["metadata", "many"],
)
def test_write_whose_response_cannot_be_compared_is_not_read_back_pruned(
    widgets, upgrade, group, count, version, headers
):
    """Past eight unknown outcomes, one list takes the place of a lookup for each."""
    sidecar = widgets.sidecar
    upgrade()
    for number in range(count):
        written = custom(group, f"n{number}", version=version, a="1", b="2")
        sidecar.post(widgets.path.replace("/v1/", f"/{version}/"), written, headers).ok()

    def read_is_a_hit():
        listed, got = sidecar.get(widgets.path).ok(), sidecar.get(f"{widgets.path}/n0").ok()
        specs = [each["spec"] for each in [*listed.json["items"][:count], got.json]]
        if any(spec.get("b") != "2" for spec in specs):
            pytest.fail(f"{listed.outcome} and {got.outcome} show {specs}")
        return listed.outcome == "hit"

    wait_until(read_is_a_hit)


@pytest.mark.parametrize("kind", ["built-in", "custom"])
def test_changed_body_closes_no_watch_while_new_requests_get_429(request, kind):
    case = request.getfixturevalue("widgets" if kind == "custom" else "case")
    if kind == "built-in":
        case.create("old")
        case.stream = case.tap()
        case.start()
    watch, upstream = case.watch(), case.seen(informer_watch)[-1]
    case.stream.edit = lambda line: line.replace(b'"as written"', b'"altered"')
    throttle = case.on(lambda seen: seen.method == "GET", times=1000, answer=refusal(429, retry_after=1))
    case.sidecar.patch(f"{case.path}/old", {"metadata": {"annotations": {"note": "as written"}}}).ok()
    wait_until(lambda: throttle.times < 1000)
    case.create("new")
    wait_until(lambda: ("ADDED", "new") in watch.summary)
    assert case.seen(informer_watch)[-1] is upstream
    assert upstream.open
    throttle.times, case.stream.edit = 0, None
    assert_ends_with_the_apiservers_bodies(case, watch)


def test_edit_with_no_write_brings_every_client_the_default(widgets, upgrade):
    sidecar, watch = widgets.sidecar, widgets.watch()
    etag = sidecar.get(f"{widgets.path}/old").headers["ETag"]
    upgrade()
    assert_ends_with_the_apiservers_bodies(widgets, watch)
    assert sidecar.get(f"{widgets.path}/old", {"If-None-Match": etag}).status == 200


def test_client_that_was_away_during_the_edit_must_list_again(widgets, upgrade):
    upgrade()
    before = widgets.create("new", spec={"b": "2"})
    widgets.api.post("/api/v1/namespaces", {"metadata": {"generateName": "later-"}}).ok()
    widgets.assert_converges()
    resumed = widgets.watch_from(before - 1)
    assert resumed.wait_for(1)[0]["object"]["code"] == 410


def test_watch_that_is_cut_before_the_old_schema_closes_it_still_leads_to_a_relist(widgets, upgrade):
    watch = widgets.watch()

    def hang_up_after(line):
        widgets.cut()
        return line

    widgets.stream.edit = hang_up_after
    upgrade()
    widgets.create("new", spec={"b": "2"})
    assert_ends_with_the_apiservers_bodies(widgets, watch)


def test_cut_watch_of_an_unchanged_crd_is_resumed_with_no_relist(widgets):
    watch = widgets.watch()
    widgets.create("before", spec={})
    watch.wait_for(1)
    widgets.cut()
    widgets.churn("after")
    widgets.assert_missed_nothing(watch)


def test_upgraded_apiserver_is_listed_again_though_it_would_resume_the_watch(own_case):
    case = own_case()
    case.create("a", data={"field": "new"})
    old_release = case.on(informer_watch, times=1, edit=lambda line: line.replace(b'"new"', b'"old"'))
    watch = case.start().watch()
    assert (old_release.times, watch.listed["items"][0]["data"]) == (0, {"field": "old"})
    newer = json.dumps({"minor": "99", "gitVersion": "v1.99.0"}).encode()
    case.hop.on(lambda seen: seen.path == "/version", answer=(200, {}, newer))
    case.end()
    assert_ends_with_the_apiservers_bodies(case, watch)
    assert not case.seen(resumed_watch)
