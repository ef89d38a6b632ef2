"""The fields by which one informer can select."""

from dataclasses import dataclass, replace
from functools import cached_property

from cachesvc.kube import Selector
from cachesvc.kube.fields import CUSTOM_PATH, NAME, NAMESPACE, OWNER, Field
from cachesvc.kube.objects import FieldExtractor, extractor_of

# A CRD has eight selectable fields at most, so clients that ask for more than this are guessing.
_MOST_REFUSED = 64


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
