"""An entry under `resources`."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, PrivateAttr, model_validator

from cachesvc.config.section import Section
from cachesvc.kube import Scope, Selector
from cachesvc.kube.fields import OWNER, parse_fields
from cachesvc.kube.labels import parse_labels
from cachesvc.kube.request import PlainReads
from cachesvc.kube.resources import Resource, ResourceName, is_dns_label, parse_resource_name
from cachesvc.kube.shards import Shard, parse_shard

# What becomes of a write that is known to change nothing.
UnchangedWrites = Literal["send", "skip"]

_ALL_NAMESPACES = "*"
# An entry that sets either takes neither from `defaults`.
_NAMESPACE_KEYS = ("namespaces", "namespace_selector")


def _resource_name(value: object) -> ResourceName:
    if not isinstance(value, str):
        raise ValueError("must be a resource name, like v1/pods")
    return parse_resource_name(value.strip())


def _namespace(name: str) -> str:
    if name != _ALL_NAMESPACES and not is_dns_label(name):
        hint = "use a-z, 0-9 and -" if name else 'write ["*"] for all'
        raise ValueError(f"{name!r} is not a namespace name; {hint}")
    return name


def _namespaces(names: list[str]) -> list[str]:
    if not names:
        raise ValueError('is empty; name at least one, or write ["*"] for all')
    if _ALL_NAMESPACES in names and len(set(names)) > 1:
        raise ValueError('"*" means all namespaces; remove it, or the others')
    return [name for name in dict.fromkeys(names) if name != _ALL_NAMESPACES]


def _shard_selector(text: str) -> str:
    parse_shard(text)
    return text


def _label_selector(text: str) -> str:
    parse_labels(text)
    return text


def _namespace_selector(value: object) -> str:
    example = 'write it like tenant=blue, or "" for every namespace'
    if not isinstance(value, str):
        raise ValueError(f"must be a label selector in one string; {example}")
    try:
        return _label_selector(value)
    except ValueError as error:
        raise ValueError(f"{error}; {example}") from None


def _all_namespaces(value: object) -> object:
    if value not in ("forward", "merge"):
        raise ValueError(f"{str(value)[:100]!r} is not a choice; write merge or forward")
    return value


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


class Defaults(Section):
    """The keys that an entry takes from `defaults` unless it sets them."""

    # Empty means all; one informer for each otherwise.
    namespaces: Annotated[list[Annotated[str, AfterValidator(_namespace)]], AfterValidator(_namespaces)] = []
    # Namespaces with these labels are members too. Empty selects them all.
    namespace_selector: Annotated[
        str | None, PlainValidator(_namespace_selector, json_schema_input_type=str)
    ] = None
    # What becomes of a LIST or WATCH of all namespaces.
    all_namespaces: Annotated[Literal["forward", "merge"], BeforeValidator(_all_namespaces)] = "forward"
    shard_selector: Annotated[str, AfterValidator(_shard_selector)] = ""
    drop_managed_fields: bool = False
    plain_reads: PlainReads = "auto"
    unchanged_writes: UnchangedWrites = "send"

    @property
    def shard(self) -> Shard | None:
        return parse_shard(self.shard_selector)

    @property
    def is_cluster_wide(self) -> bool:
        return not self.namespaces and self.namespace_selector is None

    @property
    def merges(self) -> bool:
        return self.all_namespaces == "merge" and not self.is_cluster_wide

    @property
    def has_members(self) -> bool:
        """Its namespaces are followed as a set: they come and go, or are merged."""
        return self.merges or self.namespace_selector is not None

    @model_validator(mode="after")
    def _selects_or_takes_all(self) -> Self:
        if (
            self.namespace_selector is not None
            and "namespaces" in self.model_fields_set
            and not self.namespaces
        ):
            raise ValueError('namespaceSelector cannot narrow namespaces: ["*"]; remove one or the other')
        return self


class ResourceConfig(Defaults):
    """One resource to cache: an entry under `resources`."""

    resource: Annotated[ResourceName, PlainValidator(_resource_name, json_schema_input_type=str)]
    label_selector: Annotated[str, AfterValidator(_label_selector)] = ""
    field_selector: Annotated[str, AfterValidator(_field_selector)] = ""
    metadata_only: bool = False
    indexes: Annotated[list[Annotated[str, AfterValidator(index_path)]], Field(max_length=32)] = []
    not_found: Literal["confirm", "trust"] = "confirm"
    # Readiness does not wait for it.
    optional: bool = False
    # The keys from `defaults` that are about namespaces.
    _if_namespaced: tuple[str, ...] = PrivateAttr(())

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, value: object) -> object:
        return {"resource": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.not_found == "trust" and self._selector.filtered:
            raise ValueError(
                "notFound: trust would hide objects outside the selectors; remove one or the other"
            )
        if self.metadata_only and any(not path.startswith("metadata.") for path in self.indexes):
            raise ValueError("with metadataOnly, indexes can only be paths under metadata")
        return self

    @property
    def depends_on_being_namespaced(self) -> bool:
        return bool(self._if_namespaced)

    @property
    def _selector(self) -> Selector:
        return Selector("", parse_labels(self.label_selector), parse_fields(self.field_selector), self.shard)

    def with_defaults(self, defaults: Defaults) -> Self:
        """Raises ValueError if they do not fit it."""
        own = self.model_fields_set
        if "namespaces" in own and not self.namespaces:  # It asks for the whole cluster.
            own = own | {"shard_selector"}
        if not own.isdisjoint(_NAMESPACE_KEYS):
            own = own.union(_NAMESPACE_KEYS)
        unset = Defaults()
        taken = {key: value for key, value in defaults if value != getattr(unset, key) and key not in own}
        if self.not_found == "trust" and "shard_selector" in taken:
            raise ValueError(
                f"notFound: trust would hide the {self.resource} outside the shardSelector under defaults;"
                ' remove it, or give the entry shardSelector: ""'
            )
        entry = self.model_copy(update=taken)
        by_namespace = defaults.shard and defaults.shard.by_namespace
        about_namespaces = (*_NAMESPACE_KEYS, "shard_selector") if by_namespace else _NAMESPACE_KEYS
        entry._if_namespaced = tuple(key for key in about_namespaces if key in taken)
        return entry

    def for_resource(self, namespaced: bool) -> Self:
        """The defaults about namespaces pass a cluster-scoped resource by."""
        unset = Defaults()
        passed = {key: getattr(unset, key) for key in self._if_namespaced}
        return self if namespaced or not passed else self.model_copy(update=passed)

    def scopes(self, resource: Resource) -> list[Scope]:
        """`resource` is what the name resolved to. The members that a selector brings are not among them."""
        names = [""] if self.is_cluster_wide else self.namespaces
        return [scope for name in names if (scope := self.scope_in(resource, name))]

    def scope_in(self, resource: Resource, namespace: str) -> Scope | None:
        """None if its range of namespaces leaves that one out."""
        selector = self._selector._replace(namespace=namespace)
        if namespace and selector.shard and selector.shard.by_namespace:
            if not selector.shard.holds(namespace):
                return None
            selector = selector._replace(shard=None)
        return Scope(resource, selector, self.metadata_only, self.drop_managed_fields)
