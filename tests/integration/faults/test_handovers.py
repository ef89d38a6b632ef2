"""A wider informer comes while the narrow one has a watcher, and something that the wider one lacks."""

from tests.integration.faults.cases import Case
from tests.support.hop import informer_watch
from tests.support.objects import crd, install_crd
from tests.support.waiting import wait_until


def test_watch_by_a_selectable_field_moves_to_a_wider_informer(rig, api, group, namespace):
    spec = {"type": "object", "properties": {"a": {"type": "string"}}}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    install_crd(api, crd(group, schema=schema, subresources={}, selectableFields=[{"jsonPath": ".spec.a"}]))
    with Case(*rig, api, namespace, f"{group}/v1/widgets") as case:
        case.start()
        wait_until(lambda: case.sidecar.get(f"{case.path}?fieldSelector=spec.a=1").outcome == "hit")
        watch = case.watch("fieldSelector=spec.a=1")
        case.sidecar.add(case.resource)
        wait_until(lambda: case.informer["sharedWith"])
        case.create("other", spec={"a": "2"})
        case.create("selected", spec={"a": "1"})
        wait_until(lambda: watch.events or watch.ended)
        assert (watch.summary, watch.ended) == ([("ADDED", "selected")], None)


def test_catching_up_beside_a_reconnect_is_not_taken_for_an_etcd_restore(case):
    watch = case.start().watch()
    # A watch that ends within a second counts as a failure, and not as a routine reconnect.
    wait_until(lambda: case.informer["ageSeconds"] > 1.5)
    # The informer asks for this after the cluster's version, with which it then compares its own.
    reconnect = case.hop.on(lambda seen: seen.path == "/version", times=1, held=True)
    case.end()
    wait_until(lambda: reconnect.times == 0)
    case.create("a")
    wide = case.hop.on(lambda seen: informer_watch(seen) and seen.path == "/api/v1/configmaps")
    case.sidecar.add(case.resource)
    wide.held = True  # So the narrow one must stay.
    case.create("b")
    case.wait_for_state("disconnected", "reconnecting")
    reconnect.held = False
    case.create("c")
    wait_until(lambda: watch.ended or len(watch.events) == 3)
    wide.held = False
    wait_until(lambda: case.informer["sharedWith"])
    assert watch.summary == [("ADDED", name) for name in "abc"]
    case.assert_converges(watch)
