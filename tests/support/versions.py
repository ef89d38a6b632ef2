"""Reads resourceVersions, and gives a cluster ones of 19 digits, as on GKE, which no float can hold."""

import struct

from tests.support.client import Client

FIRST_VERSION = 1763596440927791001
# No test cluster gets this far, and etcd's signed 64 bits still hold it.
FUTURE_VERSION = 9 * 10**18


def version_of(value):
    """Of an object, a list, or the object in a watch event."""
    return int((value if "metadata" in value else value["object"])["metadata"]["resourceVersion"])


def start_versions_at(cluster, version):
    """For a cluster that has not been started yet.

    etcd never starts below the revision that it last compacted at. So this compacts an empty etcd at
    revision 1, and rewrites that record, which has no checksum. etcd 3.4 has no --bump-revision.
    """
    cluster.folder.mkdir(parents=True, exist_ok=True)
    try:
        cluster.start_etcd()
        Client(cluster.etcd_url).post("/v3/kv/compaction", {"revision": 1, "physical": True}).ok()
    finally:
        cluster.stop_etcd()
    database = cluster.folder / "etcd" / "member" / "snap" / "db"
    content = database.read_bytes()
    assert _compacted_at(1) in content, "this etcd records a compaction in another way"
    database.write_bytes(content.replace(_compacted_at(1), _compacted_at(version)))


def _compacted_at(revision):
    """The end of the keys scheduledCompactRev and finishedCompactRev, and the value that follows each."""
    return b"CompactRev" + struct.pack(">q", revision)
