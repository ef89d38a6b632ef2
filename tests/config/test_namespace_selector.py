import json

import pytest

from cachesvc.config.errors import ConfigError
from cachesvc.config.load import ConfigSource

DEFAULTS = {"namespaces": ["ops"], "namespaceSelector": "tenant=blue", "allNamespaces": "merge"}


def entry_of(defaults, **keys):
    config = {"defaults": defaults, "resources": [{"resource": "v1/pods", **keys}]}
    return ConfigSource().parse(json.dumps(config).encode()).resources[0]


@pytest.mark.parametrize(
    ("keys", "namespaced", "expected"),
    [
        ({}, True, (["ops"], "tenant=blue", True)),
        ({}, False, ([""], None, False)),
        ({"namespaces": ["a"]}, True, (["a"], None, True)),
        ({"namespaces": ["*"]}, True, ([""], None, False)),
        ({"namespaceSelector": "tenant=red"}, True, ([], "tenant=red", True)),
        ({"namespaceSelector": ""}, True, ([], "", True)),
        ({"allNamespaces": "forward"}, True, (["ops"], "tenant=blue", False)),
    ],
)
def test_an_entry_that_sets_either_key_about_namespaces_takes_neither_default(keys, namespaced, expected):
    entry = entry_of(DEFAULTS, **keys).for_resource(namespaced)
    named = [scope.selector.namespace for scope in entry.scopes(entry.resource.best_guess)]
    assert (named, entry.namespace_selector, entry.merges) == expected


def test_an_empty_default_selector_selects_every_namespace_one_by_one():
    assert entry_of({"namespaceSelector": ""}).has_members


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"namespaceSelector": "a in b"}, r"resources\[0\].namespaceSelector: .*write it like tenant=blue"),
        ({"namespaceSelector": {"matchLabels": {"a": "b"}}}, "namespaceSelector: must be .* one string"),
        ({"namespaceSelector": None}, "namespaceSelector: must be a label selector"),
        ({"namespaceSelector": "a=b", "namespaces": ["*"]}, "remove one or the other"),
        ({"allNamespaces": True}, "allNamespaces: .* write merge or forward"),
    ],
)
def test_a_mistake_names_the_key_and_the_fix(keys, message):
    with pytest.raises(ConfigError, match=message):
        entry_of({}, **keys)
