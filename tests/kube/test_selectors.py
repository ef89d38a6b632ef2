import contextlib
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cachesvc.kube import fields, labels
from cachesvc.kube.fields import Term, parse_fields
from cachesvc.kube.labels import parse_labels
from cachesvc.kube.scope import Scope
from tests.support.parts import PODS, selector
from tests.support.strategies import LABELS, label_requirements, pod_at, pod_selectors

SOME_VALUES = [None, "", "0", "1", "3", "5", "7", "10", "x", "in", "other"]
EVERY_POD = [
    pod_at(namespace, name, 1, {key: value} if value is not None else {}, node)
    for namespace, name, node in itertools.product(["a", "a-b", "b"], "pq", ["", "n1", "n2"])
    for key, value in itertools.product(["a", "b", "example.com/c"], SOME_VALUES)
]


@given(st.lists(label_requirements(), max_size=3), LABELS)
def test_label_selector_means_what_the_documentation_says(requirements, object_labels):
    parsed = parse_labels(",".join(text for text, _ in requirements))
    expected = all(meaning(object_labels) for _, meaning in requirements)
    assert all(each.accepts(object_labels.get(each.key)) for each in parsed) == expected


@given(st.text("ab1=!<>(), /.in-\t\0é", max_size=25))
def test_any_label_selector_is_refused_or_survives_printing(text):
    with contextlib.suppress(ValueError):
        parsed = parse_labels(text)
        assert parse_labels_or_none(",".join(map(str, parsed))) == parsed


def parse_labels_or_none(text):
    with contextlib.suppress(ValueError):
        return parse_labels(text)


@given(st.lists(st.builds(Term, st.sampled_from(["a", "b.c"]), st.text(), st.booleans()), max_size=3))
def test_field_values_survive_escaping(terms):
    assert set(parse_fields(",".join(map(str, terms)))) == set(terms)


@pytest.mark.parametrize("text", ["a", "a=b=c", r"a=\x", "a=b\\", "a=b,c"])
def test_malformed_field_selector_is_refused(text):
    with pytest.raises(ValueError, match="not a field selector term"):
        parse_fields(text)


@given(st.lists(label_requirements(), max_size=3), label_requirements())
def test_label_implication_is_never_wrongly_true(given_requirements, wanted):
    (requirement,) = parse_labels(wanted[0])
    # One key, so that the requirements bear on each other.
    premises = [
        each._replace(key=requirement.key) for text, _ in given_requirements for each in parse_labels(text)
    ]
    if labels.implies(premises, requirement):
        for value in SOME_VALUES:
            assert requirement.accepts(value) or not all(each.accepts(value) for each in premises)


@given(st.lists(pod_selectors(), min_size=8, max_size=8))
def test_whatever_a_covered_request_matches_the_informer_matches(drawn):
    # Random pairs seldom cover each other, so every pair of several is tried.
    for (*informer, in_scope), (*request, in_request) in itertools.permutations(drawn, 2):
        if any(informer) and selector(*informer).covers(selector(*request)):
            assert all(in_scope(pod) for pod in EVERY_POD if in_request(pod))


@pytest.mark.parametrize(
    ("wider", "narrower"),
    [("a", "a=x"), ("a in (x,y)", "a=x"), ("a!=x", "a=y"), ("a!=x", "!a"), ("a>1", "a>5"), ("a>1", "a=5,b")],
)
def test_everyday_implications_are_seen(wider, narrower):
    assert selector(labels=wider).covers(selector(labels=narrower))
    assert not selector(labels=narrower).covers(selector(labels=wider))


def test_equality_on_a_field_implies_inequality_to_another_value():
    assert fields.implies(parse_fields("status.phase=Running"), Term("status.phase", "Failed", negated=True))
    assert not fields.implies(
        parse_fields("status.phase!=Running"), Term("status.phase", "Failed", negated=True)
    )


def test_scope_covers_only_what_it_keeps_and_can_check():
    on_node = Scope(PODS, selector(fields="spec.nodeName=n1"), metadata_only=True)
    assert Scope(PODS).covers(on_node)
    assert not Scope(PODS, metadata_only=True).covers(on_node)
    assert not Scope(PODS, metadata_only=True).covers(Scope(PODS))
    assert not Scope(PODS, drop_managed_fields=True).covers(Scope(PODS))
    assert not Scope(PODS).covers(Scope(PODS, selector(fields="spec.unknown=1")))
