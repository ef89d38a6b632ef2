"""A cluster that records what one user costs its apiserver."""

import contextlib
import json
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from benchmarks.checks import require
from benchmarks.report import BenchmarkError
from benchmarks.stage import cpu_seconds
from cachesvc.localcluster.cluster import LocalCluster
from examples.interop.relay import Relay
from tests.support.client import Client
from tests.support.tenants import RBAC
from tests.support.waiting import wait_until

_USER = "system:serviceaccount:default:measured"
_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted", "ResponseComplete"],
    "rules": [{"level": "Metadata", "users": [_USER]}, {"level": "None"}],
}
# Longer than the pauses of any of the programs, once it has done what it was asked.
_QUIET_SECONDS = 4
_LONGEST_SETTLING = 300
_SHARES_SHOWN = 5
_STREAMING_LIST = (
    "/api/v1/namespaces?watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&timeoutSeconds=1"
)


class Logged(NamedTuple):
    kind: str  # discovery, get, list, watch or write.
    resource: str
    # The sidecar's, which no client asked for.
    is_own: bool
    uri: str

    @property
    def label(self) -> str:
        return f"own {self.kind}" if self.is_own else self.kind

    @classmethod
    def of(cls, event: dict) -> Self:
        resource, verb = event.get("objectRef", {}).get("resource", ""), event["verb"]
        kind = "discovery" if not resource else verb if verb in ("get", "list", "watch") else "write"
        return cls(kind, resource, event.get("userAgent", "").startswith("cachesvc/"), event["requestURI"])


@dataclass(frozen=True)
class Load:
    requests: list[Logged]
    seconds: float
    cpu_seconds: float
    bytes_sent: int

    @property
    def upkeep(self) -> int:
        """Those of the sidecar's lists that it may make to measure lag: four a minute for a busy resource."""
        lists = Counter(it.resource for it in self.requests if it.is_own and it.uri.endswith("limit=1"))
        return sum(min(count, math.ceil(4 * self.seconds / 60)) for count in lists.values())

    def beyond(self, other: "Load") -> str:
        """The largest shares of what it has more of."""
        own, others = (Counter((it.label, it.resource) for it in each.requests) for each in (self, other))
        largest = (own - others).most_common(_SHARES_SHOWN)
        return ", ".join(f"{count:,} {label} {resource}".strip() for (label, resource), count in largest)

    def __str__(self) -> str:
        kinds = Counter(each.label for each in self.requests)
        counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common()) or "none"
        return f"{counts}; {self.cpu_seconds:.2f} s of CPU, {self.bytes_sent / 1000:,.0f} kB sent"


class Meter(contextlib.ExitStack):
    """What uses `kubeconfig` is measured, and `api` is not."""

    def __init__(self, folder: Path, binaries: Path) -> None:
        super().__init__()
        folder.mkdir()
        self.folder, self.kubeconfig = folder, folder / "measured.kubeconfig"
        self.requests: list[Logged] = []
        policy = folder / "audit-policy.json"
        policy.write_text(json.dumps(_POLICY))
        flags = [f"--audit-policy-file={policy}", f"--audit-log-path={folder / 'audit.log'}"]
        self.cluster = LocalCluster(folder, flags)
        self.cluster.binaries = binaries

    def start(self) -> Self:
        cluster = self.enter_context(self.cluster)
        self.api = Client.admin_of(cluster)
        streams = self.api.get(_STREAMING_LIST)
        require(
            streams.status == 200 and b'"ERROR"' not in streams.body,
            f"The load section needs a cluster that streams lists, and that of {cluster.binaries} does not.",
        )
        self._relay = self.enter_context(Relay(("127.0.0.1", cluster.port)))
        url = f"https://127.0.0.1:{self._relay.server_port}"
        cluster.write_kubeconfig(self.kubeconfig, url, {"token": self._new_token()})
        self._log = self.enter_context((self.folder / "audit.log").open("rb"))
        self._unfinished_line = b""
        return self

    def begin(self) -> Callable[[], Load]:
        """Returns what tells the load since now."""
        first, began = self.count(), time.monotonic()
        pid = self.cluster.apiserver.pid
        cpu, sent = cpu_seconds(pid), self._relay.bytes_returned
        return lambda: Load(
            self.requests[first : self.count()],
            time.monotonic() - began,
            cpu_seconds(pid) - cpu,
            self._relay.bytes_returned - sent,
        )

    def count(self) -> int:
        """The apiserver logs a request before it serves it."""
        *lines, self._unfinished_line = (self._unfinished_line + self._log.read()).split(b"\n")
        self.requests += [Logged.of(json.loads(line)) for line in lines]
        return len(self.requests)

    def settle(self) -> None:
        """Returns once requests have stopped coming."""
        began = changed = time.monotonic()
        seen = self.count()
        while time.monotonic() - changed < _QUIET_SECONDS:
            time.sleep(0.2)
            if self.count() > seen:
                seen, changed = len(self.requests), time.monotonic()
            if changed - began > _LONGEST_SETTLING:
                raise BenchmarkError(f"Requests never stop. The last is {self.requests[-1].uri}")

    def _new_token(self) -> str:
        accounts, named = "/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "measured"}}
        self.api.post(accounts, named).ok()
        binding = {
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "User", "name": _USER}],
        }
        self.api.post(f"{RBAC}/clusterrolebindings", named | binding).ok()
        review = {"spec": {"user": _USER, "resourceAttributes": {"verb": "list", "resource": "secrets"}}}
        reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        wait_until(lambda: self.api.post(reviews, review).ok().json["status"]["allowed"])
        request = {"spec": {"expirationSeconds": 86_400}}
        return self.api.post(f"{accounts}/measured/token", request).ok().json["status"]["token"]
