"""resourceVersions of 19 digits, as on GKE, are served like any others."""

import pytest

from tests.support.parity import url
from tests.support.versions import version_of
from tests.support.watching import Collection

OWNERS = [{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": "1"}]


@pytest.mark.parametrize(
    ("selector", "selected"),
    [({}, ["other", "owned"]), ({"fieldSelector": "metadata.ownerReferences.uid=1"}, ["owned"])],
    ids=["all", "by an index"],
)
def test_reads_from_a_version_of_19_digits_are_hits(api, sidecar, namespace, selector, selected):
    collection = Collection(api, "v1/configmaps", namespace)
    collection.create("other")
    created = collection.create("owned", ownerReferences=OWNERS)
    version = sidecar.get(collection.cache_in(sidecar).path).version
    assert len(str(created)) == len(str(version)) == 19

    got = sidecar.get(url(f"{collection.path}/owned", resourceVersion=version))
    assert (got.outcome, got.version) == ("hit", created)

    at_least = {"resourceVersion": version, "resourceVersionMatch": "NotOlderThan"}
    listed = sidecar.get(url(collection.path, **at_least, **selector)).ok()
    assert (listed.outcome, listed.names) == ("hit", selected)

    with sidecar.watch(collection.watch_url(resourceVersion=listed.version, **selector)) as watch:
        assert (watch.status, watch.outcome) == (200, "hit")
        # Floats this large are 256 apart, so rounding would lose or repeat some of these.
        edits = [collection.edit("owned", labels={"n": str(n)}) for n in range(3)]
        assert list(map(version_of, watch.wait_for(3))) == edits
