"""What discovery and a first list say of an informer's resource."""

from dataclasses import dataclass

from cachesvc.kube import Scope
from cachesvc.kube.encoding import METADATA_FORMAT, WireFormat
from cachesvc.store.intake import Intake


@dataclass(frozen=True)
class Schema:
    namespaced: bool
    # Of the objects as they are stored.
    wire_format: WireFormat
    server_version: str
    intake: Intake

    @classmethod
    def of(cls, scope: Scope, namespaced: bool, served: WireFormat, server_version: str) -> "Schema":
        stored = METADATA_FORMAT if scope.metadata_only else served
        return cls(namespaced, stored, server_version, Intake(scope, stored))

    def for_scope(self, narrower: Scope) -> "Schema":
        return Schema.of(narrower, self.namespaced, self.wire_format, self.server_version)

    def stores_like(self, other: "Schema") -> bool:
        return (self.namespaced, self.wire_format) == (other.namespaced, other.wire_format)
