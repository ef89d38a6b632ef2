from pathlib import Path

import pytest

from cachesvc.config.errors import ConfigError
from cachesvc.config.load import ConfigSource
from cachesvc.kube.predicates import Predicate


def load(text):
    return ConfigSource(Path("config.yaml")).parse(text.encode())


def test_every_source_is_an_entry_to_cache():
    config = load("""
        resources: [v1/nodes]
        queues:
          - name: rollouts
            for: {resource: example.com/v1/rollouts, predicate: "generation, labels"}
            owns: [v1/configmaps]
            watches: [{resource: v1/secrets, metadataOnly: true, referencedBy: spec.secretName}]
            lease: rollouts
    """)
    assert [entry.resource.name for entry in config.entries] == ["nodes", "rollouts", "configmaps", "secrets"]
    [queue] = config.queues
    assert queue.reconciled.predicate == Predicate.GENERATION | Predicate.LABELS
    assert (queue.resync, queue.claim_timeout, queue.max_backoff) == (36_000, 120, 300)
    assert str(queue.lease.within("own")) == "own/rollouts"


def test_children_and_their_owner_keep_managed_fields_whatever_the_defaults():
    config = load("""
        allowWrites: true
        defaults: {dropManagedFields: true}
        queues: [{name: q, for: v1/pods, owns: [v1/services], children: [v1/secrets]}]
    """)
    assert [entry.drop_managed_fields for entry in config.entries] == [False, True, False]


def watching(keys):
    return f"[{{name: q, for: v1/pods, watches: [{{resource: v1/secrets, {keys}}}]}}]"


@pytest.mark.parametrize(
    ("queues", "key", "fix"),
    [
        ("{name: q, for: v1/pods}", "queues", "- name:"),
        ("[q]", "queues[0]", "{name: rollouts"),
        ("[{for: v1/pods}]", "queues[0].name", "name: rollouts"),
        ("[{name: A/b, for: v1/pods}]", "queues[0].name", "a-z"),
        ("[{name: q, for: v1/pods}, {name: q, for: v1/nodes}]", "queues[1].name", "rename"),
        ("[{name: q}]", "queues[0].for", "for: apps/v1/deployments"),
        ("[{name: q, for: [v1/pods]}]", "queues[0].for", "the one resource"),
        ("[{name: q, for: v1/pods, own: []}]", "queues[0].own", "did you mean owns"),
        ("[{name: q, for: v1/pods, owns: v1/secrets}]", "queues[0].owns", "owns: [v1/secrets]"),
        ("[{name: q, for: v1/pods, predicate: labels}]", "queues[0].predicate", "belongs in a source"),
        ("[{name: q, for: {resource: v1/pods, resync: 1h}}]", "queues[0].for.resync", "beside `for`"),
        ("[{name: q, for: {resource: v1/pods, all: true}}]", "queues[0].for.all", "watches"),
        ("[{name: q, for: {resource: v1/pods, predicate: spec}}]", "queues[0].for.predicate", "generation"),
        ("[{name: q, for: v1/pods, resync: 60}]", "queues[0].resync", "90s"),
        ("[{name: q, for: v1/pods, claimTimeout: 0s}]", "queues[0].claimTimeout", "longer than zero"),
        ("[{name: q, for: v1/pods, lease: a/b/c}]", "queues[0].lease", "ops/rollouts"),
        ("[{name: q, for: v1/pods, leaseDuration: 4.5s}]", "queues[0].leaseDuration", "whole seconds"),
        (
            "[{name: q, for: v1/pods, lease: a}, {name: r, for: v1/pods, lease: a, leaseDuration: 1m}]",
            "queues[1].leaseDuration",
            "give both the same",
        ),
        ("[{name: q, for: v1/pods, lease: true}]", "queues[0].lease", "ops/rollouts"),
        ("[{name: q, for: v1/pods, watches: [v1/secrets]}]", "queues[0].watches[0]", "exactly one of"),
        (watching("all: true, nameLabel: a"), "queues[0].watches[0]", "exactly one of"),
        (watching("nameLabel: a=b"), "queues[0].watches[0].nameLabel", "example.com/rollout"),
        (watching("referencedBy: .spec"), "queues[0].watches[0].referencedBy", "dotted path"),
        (
            watching("referencedBy: spec.a").replace("v1/pods", "{resource: v1/pods, metadataOnly: true}"),
            "queues[0]",
            "remove metadataOnly",
        ),
        ("[{name: q, for: v1/pods, children: []}]", "queues[0].children", "allowWrites: true"),
        ("[{name: q, for: v1/pods, finalizer: a.b/c}]", "queues[0].finalizer", "allowWrites: true"),
        ("[{name: q, for: v1/pods, finalizer: orphan}]", "queues[0].finalizer", "example.com/dns-record"),
        (
            "[{name: q, for: v1/pods, children: [{resource: v1/secrets, metadataOnly: true}]}]",
            "queues[0].children[0]",
            "remove metadataOnly",
        ),
        (str([{"name": f"q{n}", "for": "v1/pods"} for n in range(101)]), "queues", "100 at most"),
        (watching("all: true") + "\nmaxInformers: 1", "queues", "raise maxInformers"),
    ],
    ids=lambda text: text[:50],
)
def test_bad_queue_names_the_key_and_the_fix(queues, key, fix):
    with pytest.raises(ConfigError) as raised:
        load(f"queues: {queues}")
    assert str(raised.value).startswith(f"config.yaml: {key}: ")
    assert fix in str(raised.value)
