"""Creates an Event once, and counts its repeats."""

import hashlib
import logging
import math
import time
from collections import OrderedDict
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from cachesvc import clock
from cachesvc.kube import Resource, Status, managed_fields
from cachesvc.kube.managed_fields import Document
from cachesvc.kube.paths import Target
from cachesvc.queues.writing.requests import Apiserver, OwnWrite

log = logging.getLogger(__name__)

EVENTS = Resource("", "v1", "events")

# Where Kubernetes keeps the Events of cluster-scoped objects.
_DEFAULT_NAMESPACE = "default"
_REPEAT_INTERVAL = 60.0
# Events often have an etcd of their own, whose trouble must not make claims expire.
_TIMEOUT = 3.0
# The limit of events.k8s.io.
_LONGEST_MESSAGE = 1024
# One that is forgotten is still not created twice, as its name follows from what it says.
_MOST_REMEMBERED = 20_000
_TALLY_BYTES = 300


class WantedEvent(msgspec.Struct, forbid_unknown_fields=True):
    type: Literal["Normal", "Warning"]
    reason: Annotated[str, msgspec.Meta(min_length=1, max_length=128)]
    message: str | None = None


@dataclass(slots=True)
class _Tally:
    sent_at: float = -math.inf
    # The apiserver's count: 0 if it has no such Event, and None if it has one from another process.
    stored: int | None = 0
    unsent: int = 0


class EventRecorder:
    def __init__(self, manager: str) -> None:
        self._manager = manager
        # By digest, the longest unused first.
        self._tallies: OrderedDict[str, _Tally] = OrderedDict()
        self._warned_at = -math.inf

    @property
    def bytes(self) -> int:
        return _TALLY_BYTES * len(self._tallies)

    async def record(self, event: WantedEvent, about: Document, apiserver: Apiserver) -> None:
        """A repeat within a minute costs nothing, and is counted with the next that is sent."""
        metadata, message = about["metadata"], (event.message or "")[:_LONGEST_MESSAGE]
        identity = msgspec.json.encode([self._manager, metadata["uid"], event.type, event.reason, message])
        tally = self._tally_of(digest := hashlib.blake2b(identity, digest_size=8).hexdigest())
        tally.unsent += 1
        if clock.now() - tally.sent_at < _REPEAT_INTERVAL:
            return
        tally.sent_at = clock.now()
        namespace, name = metadata.get("namespace", _DEFAULT_NAMESPACE), f"{metadata['name'][:200]}.{digest}"
        refusal = None
        if tally.stored != 0:
            refusal = await self._count(tally, Target(EVENTS, namespace, name), apiserver)
        if tally.stored == 0:
            body = self._new(event.type, event.reason, message, about) | {"metadata": {"name": name}}
            refusal = await self._create(tally, Target(EVENTS, namespace), body, apiserver)
        if refusal and clock.now() - self._warned_at > _REPEAT_INTERVAL:
            self._warned_at = clock.now()
            log.warning("%s cannot write an Event: %r", self._manager, refusal.message)

    def _tally_of(self, digest: str) -> _Tally:
        tally = self._tallies.setdefault(digest, _Tally())
        self._tallies.move_to_end(digest)
        if len(self._tallies) > _MOST_REMEMBERED:
            self._tallies.popitem(last=False)
        return tally

    def _new(self, event_type: str, reason: str, message: str, about: Document) -> Document:
        metadata, now = about["metadata"], timestamp()
        identity = {name: metadata[name] for name in ("namespace", "name", "uid") if name in metadata}
        return {
            "involvedObject": {"apiVersion": about["apiVersion"], "kind": about["kind"], **identity},
            "type": event_type,
            "reason": reason,
            "message": message,
            "source": {"component": self._manager},
            "reportingComponent": self._manager,
            "firstTimestamp": now,
            "lastTimestamp": now,
        }

    async def _create(self, tally: _Tally, target: Target, body: Document, api: Apiserver) -> Status | None:
        count = tally.unsent
        text = msgspec.json.encode(body | {"count": count})
        answer = await api.write(OwnWrite("POST", target, "application/json", text, timeout=_TIMEOUT))
        if not isinstance(answer, Status):
            tally.stored, tally.unsent = count, tally.unsent - count
        elif answer.code == 409:
            tally.stored = None
        else:
            return answer
        return None

    async def _count(self, tally: _Tally, target: Target, api: Apiserver) -> Status | None:
        """The answer tells a count that was not known, to which the next request adds."""
        added = 0 if tally.stored is None else tally.unsent
        patch = {"lastTimestamp": timestamp()} | ({"count": tally.stored + added} if tally.stored else {})
        text = msgspec.json.encode(patch)
        answer = await api.write(
            OwnWrite("PATCH", target, "application/merge-patch+json", text, timeout=_TIMEOUT)
        )
        if not isinstance(answer, Status):
            tally.stored, tally.unsent = managed_fields.decode(answer).get("count", 1), tally.unsent - added
        elif answer.code == 404:  # It has expired.
            tally.stored = 0
        else:
            return answer
        return None


def timestamp() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
