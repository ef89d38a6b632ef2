"""Whatever the sidecar skips, the real apiserver would have left as it is."""

import os
import random
from collections import Counter

import pytest

from cachesvc.kube.managed_fields import apply_changes_nothing, are_same, changed_fields, owns_every_field
from tests.integration.unchanged import bodies
from tests.support.objects import crd, install_crd
from tests.support.sidecar import Sidecar

APPLY, MERGE = "application/apply-patch+yaml", "application/merge-patch+json"
GROUP = "unchanged.example.com"
IS_LONG = os.environ.get("HYPOTHESIS_PROFILE") == "fuzz"
OBJECTS, STEPS = (100, 12) if IS_LONG else (3, 4)
KINDS = {
    "deployment": ("apps/v1", "Deployment", bodies.deployment, ""),
    "service": ("v1", "Service", bodies.service, ""),
    "secret": ("v1", "Secret", bodies.secret, ""),
    "widget": (f"{GROUP}/v1", "Widget", bodies.widget, ""),
    "status": (f"{GROUP}/v1", "Widget", bodies.widget_status, "status"),
}


@pytest.fixture(scope="module")
def home(new_namespace):
    return new_namespace()


@pytest.fixture(scope="module")
def sidecar(api, cluster, home, tmp_path_factory):
    install_crd(api, crd(GROUP, schema=bodies.WIDGET_SCHEMA, subresources={"status": {}}))
    config = {
        "allowWrites": True,
        "defaults": {"namespaces": [home], "unchangedWrites": "skip"},
        "resources": sorted({f"{version}/{kind.lower()}s" for version, kind, *_ in KINDS.values()}),
    }
    with Sidecar(tmp_path_factory.mktemp("sidecar"), cluster.kubeconfig, config) as sidecar:
        yield sidecar.wait_ready()
    assert "Traceback" not in sidecar.log, sidecar.log


def content_of(document):
    """An apply that changes nothing may still move its entry's time, and the entries are sorted by that."""
    entries = [each | {"time": ""} for each in document["metadata"].get("managedFields", ())]
    return document | {"metadata": document["metadata"] | {"managedFields": sorted(entries, key=str)}}


def without_blanks(value):
    if type(value) is not dict:
        return value
    members = {name: without_blanks(each) for name, each in value.items()}
    return {name: each for name, each in members.items() if each not in (None, {}, [])}


class History:
    """One object, which a controller writes through the sidecar while others write it directly."""

    def __init__(self, api, sidecar, collection, kind, seed, counts):
        self.api, self.sidecar, self.collection, self.counts = api, sidecar, collection, counts
        self.version, self.kind, self.generate, self.subresource = KINDS[kind]
        self.rng, self.name = random.Random(f"{kind} {seed}"), f"{kind}-{seed}"
        self.object = f"{collection}/{self.name}"
        self.path = f"{self.object}/{self.subresource}".rstrip("/")
        self.body, self.accepted = self.new_body(), None
        self.last_outcome, self.was_settled = None, False

    def new_body(self):
        return self.named(self.generate(self.rng))

    def named(self, body):
        metadata = body["metadata"] | {"name": self.name}
        return body | {"apiVersion": self.version, "kind": self.kind, "metadata": metadata}

    def run(self):
        if self.subresource:
            self.api.post(self.collection, self.named({"metadata": {}, "spec": {}})).ok()
        self.api.patch(f"{self.path}?fieldManager=controller", self.body, APPLY).ok()
        for _ in range(STEPS):
            self.rng.choice([self.revise, self.revise, self.rival_applies, self.rival_edits, self.merge])()
            self.apply()
            self.apply()

    def revise(self):
        self.body = self.named(bodies.with_one_part_from(self.rng, self.body, self.new_body()))

    def rival_applies(self):
        body = self.named(bodies.with_one_part_from(self.rng, self.body, self.new_body()))
        body = self.rng.choice([body, self.new_body(), self.named({"metadata": {}})])
        self.api.patch(f"{self.path}?fieldManager=rival&force=true", body, APPLY)

    def rival_edits(self):
        self.api.put(f"{self.path}?fieldManager=editor", bodies.edited(self.rng, self.live()))

    def merge(self):
        patch = self.new_body()
        for _ in range(2):
            self.write("fieldManager=patcher", patch, MERGE)

    def live(self):
        return self.api.get(self.object).ok().json

    def apply(self):
        live, changes, response = self.write("fieldManager=controller&force=true", self.body, APPLY)
        # After a restart this alone decides, so it must be right even when the sidecar's memory did.
        if apply_changes_nothing(live, self.body, "controller", self.subresource):
            self.counts["unchanged by managedFields"] += 1
            assert not changes, self.body
        # An object that has lost a field must be repaired, and one that nobody has touched must not.
        is_owned = owns_every_field(live, self.body, "controller", self.subresource)
        if (self.body, live) == self.last_outcome:
            assert is_owned, self.body
        # Neither what `stringData` became, nor the loss of an empty value, shows in `managedFields`.
        is_repeat = are_same(self.body, self.accepted)
        if is_repeat and is_owned and self.was_settled and "stringData" not in self.body:
            assert changed_fields(without_blanks(live), without_blanks(response.json)) == [], self.body
        self.last_outcome, self.was_settled = (self.body, response.json), not changes
        if response.status == 200:
            self.accepted = self.body
        else:
            self.body = self.accepted or self.new_body()

    def write(self, query, body, content_type):
        live = self.live()
        self.sidecar.catch_up(self.collection, live["metadata"]["resourceVersion"])
        dry_run = self.api.patch(f"{self.path}?{query}&dryRun=All", body, content_type)
        changes = dry_run.status != 200 or content_of(dry_run.json) != content_of(live)
        response = self.sidecar.patch(f"{self.path}?{query}", body, content_type)
        self.counts["changed" if changes else "unchanged"] += 1
        if response.outcome == "unchanged":
            self.counts["skipped"] += 1
            assert dry_run.status == 200, (body, dry_run.body)
            assert content_of(dry_run.json) == content_of(live), (self.name, query, body)
            assert response.json == live
        return live, changes, response


@pytest.mark.timeout(1800 if IS_LONG else 180)
@pytest.mark.parametrize("kind", KINDS)
def test_a_skipped_write_would_have_changed_nothing(api, sidecar, home, kind):
    version, name, *_ = KINDS[kind]
    collection = f"/{'api' if version == 'v1' else 'apis'}/{version}/namespaces/{home}/{name.lower()}s"
    counts = Counter()
    with sidecar.watch(f"{collection}?watch=1", {"User-Agent": "tests"}):
        for seed in range(OBJECTS):
            History(api, sidecar, collection, kind, seed, counts).run()
    print(kind, dict(counts))
    assert counts["changed"] > counts["unchanged"] / 10
    assert counts["skipped"] > counts["unchanged"] / 2
    assert counts["unchanged by managedFields"] > counts["unchanged"] / 10
