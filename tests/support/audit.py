"""The apiserver's own record of the requests that reached it."""

import json
import uuid

from tests.support.client import Client
from tests.support.waiting import wait_until

_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [{"level": "None", "users": ["system:apiserver"]}, {"level": "Metadata"}],
}


def audit_flags(folder):
    (folder / "audit-policy.json").write_text(json.dumps(_POLICY))
    return [f"--audit-policy-file={folder / 'audit-policy.json'}", f"--audit-log-path={folder / 'audit.log'}"]


class Audit:
    """Sees what was logged after it was made."""

    def __init__(self, cluster):
        self._api = Client.admin_of(cluster)
        self._log = cluster.folder / "audit.log"
        self._start = self._log.stat().st_size

    def events(self):
        """Every stage of every request that arrived before this call."""
        marker = uuid.uuid4().hex
        self._api.get(f"/version?marker={marker}")
        wait_until(lambda: marker.encode() in self._read())
        lines = self._read().split(b"\n")[:-1]
        events = [json.loads(line) for line in lines if line.startswith(b'{"kind":"Event"')]
        return [event for event in events if "marker=" not in event["requestURI"]]

    def requests(self, containing=""):
        return [e for e in self.events() if e["stage"] == "RequestReceived" and containing in e["requestURI"]]

    def open_watches(self, containing=""):
        finished = {e["auditID"] for e in self.events() if e["stage"] == "ResponseComplete"}
        return [e for e in self.requests(containing) if e["verb"] == "watch" and e["auditID"] not in finished]

    def _read(self):
        with self._log.open("rb") as log:
            log.seek(self._start)
            return log.read()
