"""Reads and writes one Lease, always live, with the fields that client-go uses."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from cachesvc.config.queues import LEASE_SECONDS, LeaseName
from cachesvc.kube import MalformedError, Resource
from cachesvc.queues.deletions import Finished
from cachesvc.upstream.client import Purpose, Request, Upstream
from cachesvc.upstream.errors import ApiError

LEASES = Resource("coordination.k8s.io", "v1", "leases")

_JSON = [("Accept", "application/json"), ("Content-Type", "application/json")]
_FINISHED = "cachesvc/finished-deletions"

# These are shares of the Lease's duration, in the proportions of client-go's defaults.
# Others wait the whole duration, which leaves a third for a write that was sent just in time.
RENEW_DEADLINE, RETRY_PERIOD = 2 / 3, 2 / 15
# A request on a dead connection leaves time for another.
REQUEST_TIMEOUT = RENEW_DEADLINE / 2


class _Spec(msgspec.Struct, rename="camel"):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    lease_transitions: int | None = None


class _Report(msgspec.Struct):
    # Another program that takes the Lease leaves the annotation as it is.
    holder: str
    queues: dict[str, Finished]


class Lease(NamedTuple):
    # All of it, so that an update keeps what others have put there.
    document: dict[str, Any]
    holder: str = ""
    seconds: int = 0
    transitions: int = 0

    @classmethod
    def blank(cls, name: LeaseName) -> "Lease":
        metadata = {"namespace": name.namespace, "name": name.name}
        return cls({"apiVersion": LEASES.api_version, "kind": "Lease", "metadata": metadata})

    @property
    def exists(self) -> bool:
        return "resourceVersion" in self.document["metadata"]

    @property
    def spec(self) -> dict[str, Any]:
        return self.document.get("spec") or {}

    @property
    def finished(self) -> dict[str, Finished] | None:
        """By queue. None if its holder has not said."""
        try:
            report = msgspec.json.decode(self._annotations.get(_FINISHED, ""), type=_Report)
        except (ValueError, RecursionError):
            return None
        return report.queues if report.holder == self.holder else None

    @property
    def _annotations(self) -> dict[str, str]:
        return self.document["metadata"].get("annotations") or {}

    def held_by(
        self, identity: str, seconds: int = LEASE_SECONDS, finished: dict[str, Finished] | None = None
    ) -> dict[str, Any]:
        changes: dict[str, object] = {"leaseDurationSeconds": seconds, "renewTime": (now := _timestamp())}
        if identity != self.holder:
            transitions = self.transitions + 1 if self.exists else 0
            changes |= {"holderIdentity": identity, "acquireTime": now, "leaseTransitions": transitions}
        report = msgspec.json.encode(_Report(identity, finished or {})).decode()
        metadata = self.document["metadata"] | {"annotations": self._annotations | {_FINISHED: report}}
        return self.document | {"metadata": metadata, "spec": self.spec | changes}

    def released(self) -> dict[str, Any]:
        now = _timestamp()
        changes = {"holderIdentity": "", "leaseDurationSeconds": 1, "acquireTime": now, "renewTime": now}
        return self.document | {"spec": self.spec | changes}


class LeaseClient:
    """Each method raises UpstreamError or MalformedError."""

    def __init__(self, upstream: Upstream, name: LeaseName) -> None:
        self.name, self.seconds = name, LEASE_SECONDS
        self._upstream = upstream
        self._collection = LEASES.path(name.namespace)
        self._path = f"{self._collection}/{name.name}"

    async def get(self) -> Lease:
        """A blank one if there is none."""
        try:
            return await self._send("GET", self._path, b"")
        except ApiError as error:
            if error.status.code != 404:
                raise
            return Lease.blank(self.name)

    async def write(self, document: dict[str, Any], exists: bool, dry_run: bool = False) -> Lease:
        """Gets 409 unless the Lease still is as `document` found it."""
        method, path = ("PUT", self._path) if exists else ("POST", self._collection)
        return await self._send(
            method, f"{path}?dryRun=All" if dry_run else path, msgspec.json.encode(document)
        )

    async def _send(self, method: str, target: str, body: bytes) -> Lease:
        request = Request(Purpose.LEASE, target, _JSON, method, body, timeout=REQUEST_TIMEOUT * self.seconds)
        async with self._upstream.open(request) as response:
            if response.status != 201:
                await response.raise_for_status()
            answer = await response.read()
        try:
            document = msgspec.json.decode(answer, type=dict[str, Any])
            spec = msgspec.convert(document.get("spec") or {}, _Spec)
            msgspec.convert(document.get("metadata"), dict[str, Any])
        except (ValueError, RecursionError):
            raise MalformedError("the apiserver's answer is not a Lease") from None
        holder, seconds = spec.holder_identity or "", spec.lease_duration_seconds or 0
        return Lease(document, holder, seconds, spec.lease_transitions or 0)


def _timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
