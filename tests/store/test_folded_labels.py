from hypothesis import given
from hypothesis import strategies as st

from cachesvc.kube.wire import Event
from cachesvc.store.diff import event_of
from cachesvc.store.sizes import folded
from tests.support.parts import selector, synced_informer
from tests.support.strategies import encoded, pod_at

MANY = {f"k{number}": f"v{number}" for number in range(30)}
KEYS = st.text("k1v", min_size=1, max_size=3)


@given(st.dictionaries(KEYS, st.text("k1v=\t\n", max_size=3), max_size=3), KEYS)
def test_folded_labels_read_as_the_labels_did(more, key):
    labels = MANY | more
    same = folded(labels)
    assert (same.get(key), len(same), dict(same.items())) == (labels.get(key), len(labels), labels)
    assert labels == same == folded(labels.copy()) != folded(labels | {"other": ""})


def test_replaced_object_with_many_labels_shrinks_and_still_leaves_its_selector():
    informer = synced_informer(pods=[pod_at("a", "p", 1, MANY)])
    before = informer.contents.store.objects["a/p"].size
    informer.apply(Event("MODIFIED", encoded(pod_at("a", "p", 2, MANY | {"k1": "other"}))))
    change = informer.contents.history.since(0)[-1]
    assert change.old.size < before / 2
    assert event_of(change, selector(labels="k1=v1")).type == b"DELETED"
