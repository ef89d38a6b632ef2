from hypothesis import given
from hypothesis import strategies as st

from cachesvc.kube.selector_index import SelectorIndex
from tests.support.parts import selector, synced_informer
from tests.support.strategies import LABELS, NAMES, NAMESPACES, NODES, encoded, pod_at, pod_selectors


def stored(*content):
    return synced_informer().admit(encoded(pod_at(*content)))


@given(st.lists(pod_selectors(), min_size=8, max_size=16), NAMESPACES, NAMES, LABELS, NODES)
def test_no_selector_that_matches_an_object_is_missed(texts, namespace, name, labels, node):
    index, (gone, *selectors) = SelectorIndex(), dict.fromkeys(selector(*each[:3]) for each in texts)
    for each in (gone, *selectors):
        index.add(each)
    index.remove(gone)
    pod = stored(namespace, name, 1, labels, node)
    assert (
        set(filter(lambda each: each.matches(pod), selectors)) <= set(index.may_match(pod)) <= set(selectors)
    )


def test_selectors_that_share_all_but_one_term_are_found_by_that_one():
    index = SelectorIndex()
    for number in range(5000):
        index.add(selector("a", f"app=web,id={number}"))
    assert len(set(index.may_match(stored("a", "p", 1, {"app": "web", "id": "none"})))) <= 3
