"""What discovery and a first list say of an informer's resource, and the fields by which it can select."""

from dataclasses import dataclass, replace
from functools import cached_property

from cachesvc.kube import Scope, Selector
from cachesvc.kube.encoding import METADATA_FORMAT, WireFormat
from cachesvc.kube.fields import CUSTOM_PATH, NAME, NAMESPACE, OWNER, Field
from cachesvc.kube.objects import FieldExtractor, extractor_of
from cachesvc.store.intake import Intake

# A CRD has eight selectable fields at most, so clients that ask for more than this are guessing.
_MOST_REFUSED = 64


@dataclass(frozen=True)
class Schema:
    namespaced: bool
    # Of the objects as they are stored.
    wire_format: WireFormat
    server_version: str
    intake: Intake
    # Only a list tells it, so after a streaming list a custom resource's is the usual name, and a guess.
    knows_list_kind: bool = True

    @classmethod
    def of(
        cls,
        scope: Scope,
        namespaced: bool,
        served: WireFormat,
        server_version: str,
        knows_list_kind: bool = True,
    ) -> "Schema":
        stored = METADATA_FORMAT if scope.metadata_only else served
        return cls(
            namespaced, stored, server_version, Intake(scope, stored), knows_list_kind or scope.metadata_only
        )

    def for_scope(self, narrower: Scope) -> "Schema":
        return Schema.of(
            narrower, self.namespaced, self.wire_format, self.server_version, self.knows_list_kind
        )

    def stores_like(self, other: "Schema") -> bool:
        return (self.namespaced, self.wire_format) == (other.namespaced, other.wire_format)


@dataclass(frozen=True)
class Fields:
    # The apiserver's own, and the paths that the configuration adds.
    selectable: tuple[Field, ...]
    indexes: frozenset[str]
    namespaced: bool = True
    # Those of a custom resource that the apiserver was asked about, and does not take.
    refused: frozenset[str] = frozenset()

    @cached_property
    def extractor(self) -> FieldExtractor:
        extra = {OWNER, *self.indexes} - {NAME, NAMESPACE, *(field.path for field in self.selectable)}
        return extractor_of((*self.selectable, *map(Field, sorted(extra))))

    @cached_property
    def paths(self) -> frozenset[str]:
        return frozenset([*((NAME, NAMESPACE) if self.namespaced else (NAME,)), *self.extractor.places])

    def unasked(self, selector: Selector) -> list[str]:
        """Those that a CRD may list under `selectableFields`, which only the apiserver can tell."""
        unknown = {term.path for term in selector.fields} - self.paths
        possible = self.refused.isdisjoint(unknown) and all(map(CUSTOM_PATH.fullmatch, unknown))
        return sorted(unknown) if possible and len(self.refused) < _MOST_REFUSED else []

    def with_answer(self, path: str, selectable: bool) -> "Fields":
        if not selectable:
            return replace(self, refused=self.refused | {path})
        return replace(self, selectable=tuple(dict.fromkeys([*self.selectable, Field(path)])))
