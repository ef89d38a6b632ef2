import itertools
import json

from hypothesis import given
from hypothesis import strategies as st

from cachesvc.kube.fields import OWNER
from cachesvc.kube.wire import Event
from tests.support.parts import selector, synced_informer
from tests.support.strategies import LABELS, NAMES, NAMESPACES, NODES, encoded, pod_at, pod_selectors

STEPS = st.lists(st.tuples(NAMESPACES, NAMES, st.none() | st.tuples(LABELS, NODES)), max_size=30)


def selected(store, wanted):
    candidates, remaining = store.select(wanted)
    return [json.loads(each.body()) for each in candidates if remaining.matches(each)]


@given(STEPS, st.lists(pod_selectors(), min_size=1, max_size=5))
def test_store_selects_what_a_plain_dictionary_would_in_list_order(steps, selectors):
    informer, model = synced_informer(), {}
    for version, (namespace, name, content) in enumerate(steps, 2):
        key = f"{namespace}/{name}"
        if content:
            model[key] = pod_at(namespace, name, version, *content)
            informer.contents.store.put(informer.admit(encoded(model[key])))
        else:
            model.pop(key, None)
            informer.contents.store.remove(key)
    for *text, matches in selectors:
        expected = [
            pod for _, pod in sorted(model.items(), key=lambda item: item[0].encode()) if matches(pod)
        ]
        assert selected(informer.contents.store, selector(*text)) == expected
    for key in model:
        informer.contents.store.remove(key)
    assert informer.contents.store.bytes == 0


def test_indexed_lookup_looks_at_no_other_object():
    pods = [
        pod_at(
            f"ns{n % 10}",
            f"p{n}",
            1,
            {"app": f"a{n % 100}"},
            f"n{n % 50}",
            ownerReferences=[{"uid": f"o{n % 200}"}],
        )
        for n in range(1000)
    ]
    store = synced_informer(pods=pods).contents.store
    lookups = {
        selector("ns1"): 100,
        selector(labels="app=a1"): 10,
        selector(labels="app in (a1,a2)"): 20,
        selector(fields="spec.nodeName=n1"): 20,
        selector(fields=f"{OWNER}=o1"): 5,
        selector(fields="metadata.name=p1"): 1,
        selector("ns2", labels="app=a1"): 0,
        selector(labels="!app"): 0,
        selector(labels="tier"): 0,
        selector(labels="app notin (a1,a2)"): 980,
        selector(fields="spec.nodeName!=n1"): 980,
        selector(labels="app in (a1,a2)", fields="spec.nodeName=n1"): 10,
    }
    assert {each: len(store.candidates(each)) for each in lookups} == lookups


def test_negated_term_leaves_out_an_object_that_has_the_value_among_others():
    owners = [["x"], ["x", "y"], ["y", "z"], [], *[["x"]] * 20]
    pods = [
        pod_at("a", f"p{n}", 1, ownerReferences=[{"uid": uid} for uid in uids])
        for n, uids in enumerate(owners)
    ]
    found = selected(synced_informer(pods=pods).contents.store, selector(fields=f"{OWNER}!=x"))
    assert [each["metadata"]["name"] for each in found] == ["p2", "p3"]


def test_metadata_is_the_same_each_time_though_another_member_looks_like_it():
    pod = {"data": {"metadata": {"name": "other"}}} | pod_at("a", "p", 1)
    stored = synced_informer().admit(encoded(pod))
    for _ in range(2):
        assert json.loads(stored.metadata(typed=False)) == {"metadata": pod["metadata"]}


@given(st.integers(0, 12))
def test_index_added_while_objects_change_is_right_at_every_step(steps_before_a_change):
    def pod(number, version, team):
        return pod_at("a", f"p{number}", version, annotations={"team": team})

    informer = synced_informer(pods=[pod(number, 1, "xy"[number % 2]) for number in range(10)])
    informer.configure(informer.settings._replace(indexes=frozenset({"metadata.annotations.team"})))
    reindexing = informer.contents.store.reindex(informer.fields.extractor, informer.schema.intake.packer)
    team_x = selector(fields="metadata.annotations.team=x")
    list(itertools.islice(reindexing, steps_before_a_change))
    informer.apply(Event("MODIFIED", encoded(pod(5, 2, "x"))))
    informer.apply(Event("DELETED", encoded(pod(4, 3, "x"))))
    expected = ["p0", "p2", "p5", "p6", "p8"]
    assert [each["metadata"]["name"] for each in selected(informer.contents.store, team_x)] == expected
    list(reindexing)
    assert [each.key for each in informer.contents.store.candidates(team_x)] == [
        f"a/{name}" for name in expected
    ]


def test_index_that_a_new_object_lacks_is_used_no_more():
    path = "metadata.annotations.team"
    indexing, plain = synced_informer(indexes=frozenset({path})), synced_informer()
    store = indexing.contents.store
    for name, informer in (("p0", indexing), ("p1", plain)):
        store.put(informer.admit(encoded(pod_at("a", name, 1, annotations={"team": "x"}))))
    assert [each["metadata"]["name"] for each in selected(store, selector(fields=f"{path}=x"))] == [
        "p0",
        "p1",
    ]
