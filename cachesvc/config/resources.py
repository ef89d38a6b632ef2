"""An entry under `resources`."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PlainValidator, model_validator

from cachesvc.config.section import Section
from cachesvc.kube import Scope, Selector
from cachesvc.kube.fields import OWNER, parse_fields
from cachesvc.kube.labels import parse_labels
from cachesvc.kube.resources import DNS_LABEL, Resource, ResourceName, parse_resource_name


def _resource_name(value: object) -> ResourceName:
    if not isinstance(value, str):
        raise ValueError("must be a resource name, like v1/pods")
    return parse_resource_name(value.strip())


def _namespace(name: str) -> str:
    if len(name) > 63 or not DNS_LABEL.fullmatch(name):
        hint = "leave namespaces out to cache them all" if name in ("", "*") else "use a-z, 0-9 and -"
        raise ValueError(f"{name!r} is not a namespace name; {hint}")
    return name


def _namespaces(names: list[str]) -> list[str]:
    if not names:
        raise ValueError("is empty; leave it out to cache all namespaces, or name at least one")
    return list(dict.fromkeys(names))


def _label_selector(text: str) -> str:
    parse_labels(text)
    return text


def _field_selector(text: str) -> str:
    for term in parse_fields(text):
        if term.path == OWNER:
            raise ValueError(f"the apiserver cannot select by {OWNER}; clients can, once it is cached")
        index_path(term.path)
    return text


def index_path(path: str) -> str:
    if len(path) > 400 or not re.fullmatch(r"[-\w/]+(?:\.[-\w/]+){0,15}", path, re.ASCII):
        raise ValueError(f"{path!r} is not a dotted path; write it like spec.volumes.secret.secretName")
    return path


class ResourceConfig(Section):
    """One resource to cache: an entry under `resources`."""

    resource: Annotated[ResourceName, PlainValidator(_resource_name, json_schema_input_type=str)]
    # Left out means all; one informer for each otherwise.
    namespaces: Annotated[list[Annotated[str, AfterValidator(_namespace)]], AfterValidator(_namespaces)] = []
    label_selector: Annotated[str, AfterValidator(_label_selector)] = ""
    field_selector: Annotated[str, AfterValidator(_field_selector)] = ""
    metadata_only: bool = False
    drop_managed_fields: bool = False
    indexes: Annotated[list[Annotated[str, AfterValidator(index_path)]], Field(max_length=32)] = []
    not_found: Literal["confirm", "trust"] = "confirm"
    # Readiness does not wait for it.
    optional: bool = False

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, value: object) -> object:
        return {"resource": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.not_found == "trust" and self.scopes(self.resource.best_guess)[0].selector.filtered:
            raise ValueError(
                "notFound: trust would hide objects outside the selectors; remove one or the other"
            )
        if self.metadata_only and any(not path.startswith("metadata.") for path in self.indexes):
            raise ValueError("with metadataOnly, indexes can only be paths under metadata")
        return self

    def scopes(self, resource: Resource) -> list[Scope]:
        """`resource` is what the name resolved to."""
        labels, fields = parse_labels(self.label_selector), parse_fields(self.field_selector)
        return [
            Scope(resource, Selector(namespace, labels, fields), self.metadata_only, self.drop_managed_fields)
            for namespace in self.namespaces or [""]
        ]
