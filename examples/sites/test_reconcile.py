"""`reconcile` is a function, so these need no cluster. Run `python3 test_reconcile.py`."""

import unittest

from sites import PLATFORM, reconcile

SECRET, RECORD = f"{PLATFORM}/secrets/customers", f"{PLATFORM}/configmaps/dns-1"
AUTHORITY = {"data": {"ca.crt": "Y2VydGlmaWNhdGU=", "ca.key": "a2V5"}}


def run(existing, children=(), gone=False, **metadata):
    """The body of `done`, and the writes that `reconcile` made by itself."""
    metadata |= {"namespace": "default", "name": "shop", "uid": "1", "generation": 3}
    spec = {"host": "shop.example.com", "image": "shop:1", "replicas": 2, "authority": "customers"}
    writes = []

    def api(method, path, body=None, ok=()):
        return existing.get(path) if method == "GET" else writes.append(method)

    claim = {"gone": gone, "object": {"metadata": metadata, "spec": spec}, "children": children}
    return reconcile(claim, api), writes


def reason_of(done):
    return done["status"]["conditions"][0]["reason"]


class ReconcileTest(unittest.TestCase):
    def test_without_its_secret_it_waits_and_leaves_the_children_alone(self):
        done, writes = run({})
        assert (list(done), reason_of(done), writes) == (["status"], "NoAuthority", [])

    def test_new_site_gets_its_children_and_a_record(self):
        done, writes = run({SECRET: AUTHORITY})
        assert [each["kind"] for each in done["children"]] == ["ConfigMap", "Deployment", "Service"]
        assert done["children"][0]["data"] == {"host": "shop.example.com", "ca.crt": "certificate"}
        assert (reason_of(done), writes, len(done["events"])) == ("Deploying", ["POST"], 1)

    def test_site_with_all_its_replicas_is_ready_and_needs_no_write(self):
        record = {"data": {"host": "shop.example.com", "target": "shop.default.svc"}}
        deployment = {"kind": "Deployment", "status": {"availableReplicas": 2}}
        done, writes = run({SECRET: AUTHORITY, RECORD: record}, [deployment])
        assert (reason_of(done), writes, done["events"]) == ("Available", [], [])

    def test_only_a_deletion_removes_the_record(self):
        assert run({}, deletionTimestamp="2030-01-01T00:00:00Z") == ({}, ["DELETE"])
        assert run({}, gone=True) == ({}, [])


if __name__ == "__main__":
    unittest.main()
