import json

import pytest

from cachesvc.config.errors import ConfigError
from cachesvc.config.load import ConfigSource
from tests.support.shards import END, NAMESPACE, UID, only, shard_range

BY_UID, BY_NAMESPACE = shard_range(UID, 0, END // 2), only("a")


def load(**config):
    return ConfigSource().parse(json.dumps(config).encode())


def places(defaults, namespaced=True, **entry):
    [entry] = load(defaults=defaults, resources=[{"resource": "v1/pods", **entry}]).resources
    scopes = entry.for_resource(namespaced).scopes(entry.resource.best_guess)
    return [(each.selector.namespace, each.selector.shard_text) for each in scopes]


@pytest.mark.parametrize(
    ("defaults", "entry", "expected"),
    [
        ({"namespaces": ["a", "b"]}, {}, [("a", ""), ("b", "")]),
        ({"namespaces": ["a", "b"]}, {"namespaces": ["c"]}, [("c", "")]),
        ({"namespaces": ["a"], "shardSelector": BY_UID}, {"namespaces": ["*"]}, [("", "")]),
        ({"namespaces": ["a", "b"], "shardSelector": BY_NAMESPACE}, {}, [("a", "")]),
        ({"shardSelector": BY_NAMESPACE}, {"namespaces": ["b"]}, []),
        ({"shardSelector": BY_NAMESPACE}, {}, [("", BY_NAMESPACE)]),
        ({"shardSelector": BY_NAMESPACE}, {"shardSelector": ""}, [("", "")]),
        ({"namespaces": ["a"], "shardSelector": BY_NAMESPACE}, {"namespaced": False}, [("", "")]),
        ({"namespaces": ["a"], "shardSelector": BY_UID}, {"namespaced": False}, [("", BY_UID)]),
    ],
)
def test_entry_takes_what_it_does_not_set(defaults, entry, expected):
    assert places(defaults, **entry) == expected


def test_queue_sources_take_them_too():
    queue = {"name": "q", "for": "v1/pods", "owns": [{"resource": "v1/secrets", "dropManagedFields": False}]}
    config = load(defaults={"namespaces": ["a"], "dropManagedFields": True}, queues=[queue])
    assert [(it.namespaces, it.drop_managed_fields) for it in config.entries] == [
        (["a"], True),
        (["a"], False),
    ]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"defaults": {"shardSelector": "half"}}, r"defaults\.shardSelector: .*write shardRange"),
        ({"defaults": {"namespaces": ["*", "a"]}}, r"defaults\.namespaces: .*remove it, or the others"),
        ({"defaults": {"labelSelector": "a"}}, r"defaults\.labelSelector: belongs in an entry"),
        ({"defaults": {"namespace": ["a"]}}, "did you mean namespaces"),
        ({"shardSelector": BY_UID}, "or under defaults"),
        (
            {"defaults": {"shardSelector": BY_UID}, "queues": [{"name": "q", "for": "v1/pods"}]},
            f"queues: .* shard by {NAMESPACE}",
        ),
        (
            {
                "defaults": {"shardSelector": BY_UID},
                "resources": [{"resource": "v1/pods", "notFound": "trust"}],
            },
            "resources: notFound: trust would hide",
        ),
        ({"defaults": {"namespaces": ["a", "b"]}, "resources": ["v1/pods"], "maxInformers": 1}, "need 2"),
    ],
)
def test_mistake_names_the_key_and_the_fix(config, message):
    with pytest.raises(ConfigError, match=message):
        load(**config)


def test_source_that_concerns_every_key_takes_no_default_range():
    shared = {"resource": "v1/configmaps", "namespaces": ["ops"], "all": True}
    config = load(
        defaults={"shardSelector": BY_NAMESPACE},
        queues=[{"name": "q", "for": "v1/pods", "watches": [shared]}],
    )
    assert [each.shard_selector for each in config.entries] == [BY_NAMESPACE, ""]
