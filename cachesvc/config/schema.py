"""The configuration's keys, each beside its default."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, model_validator
from pydantic.alias_generators import to_camel

from cachesvc.config.memory_limit import parse_memory_limit
from cachesvc.kube import Scope, Selector
from cachesvc.kube.durations import parse_duration
from cachesvc.kube.fields import OWNER, parse_fields
from cachesvc.kube.labels import parse_labels
from cachesvc.kube.resources import DNS_LABEL, Resource, ResourceName, parse_resource_name


@dataclass(frozen=True)
class Address:
    host: str = ""  # Empty for every interface.
    port: int = 0
    socket_path: str = ""

    @property
    def is_local(self) -> bool:
        return bool(self.socket_path) or is_loopback(self.host)

    def __str__(self) -> str:
        if self.socket_path:
            return f"unix:{self.socket_path}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _address(value: object) -> Address:
    if isinstance(value, str):
        if value.startswith("unix:") and value[5:] and "\0" not in value:
            return Address(socket_path=value[5:])
        match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([-A-Za-z0-9.]*)):([0-9]{1,5})", value)
        if match and int(match[3]) < 65536:
            return Address(match[1] or match[2], int(match[3]))
    raise ValueError(f'{value!r} is not an address; write it like 127.0.0.1:8080, ":9090" or unix:/path')


def _optional_address(value: object) -> Address | None:
    # YAML reads a bare `off` as false.
    return None if value is False or value in ("", "off") else _address(value)


def _duration(value: object) -> float:
    if not isinstance(value, str):
        raise ValueError(f"{value!r} needs a unit; write it like 90s, 5m or 1h30m")
    if (seconds := parse_duration(value)) <= 0:
        raise ValueError("must be longer than zero")
    return seconds


def _duration_or_never(value: object) -> float:
    return float("inf") if value == "never" else _duration(value)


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
        _index_path(term.path)
    return text


def _index_path(path: str) -> str:
    if len(path) > 400 or not re.fullmatch(r"[-\w/]+(?:\.[-\w/]+){0,15}", path, re.ASCII):
        raise ValueError(f"{path!r} is not a dotted path; write it like spec.volumes.secret.secretName")
    return path


def _pattern(text: str) -> str:
    if not re.fullmatch(r"[-a-z0-9.*?]{1,320}", text):
        raise ValueError(
            f'{text!r} is not a pattern for resource.group; write it like "*.example.com" or pods'
        )
    return text


class _Section(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _blank_means_default(cls, value: object) -> object:
        if not isinstance(value, dict):
            return value
        # A blank `namespaces:` is left to fail: its default would widen the cache to the whole cluster.
        optional = {field.alias for field in cls.model_fields.values()} - {"namespaces"}
        return {key: item for key, item in value.items() if item is not None or key not in optional}


class ResourceConfig(_Section):
    """One resource to cache: an entry under `resources`."""

    resource: Annotated[ResourceName, PlainValidator(_resource_name, json_schema_input_type=str)]
    # Left out means all; one informer for each otherwise.
    namespaces: Annotated[list[Annotated[str, AfterValidator(_namespace)]], AfterValidator(_namespaces)] = []
    label_selector: Annotated[str, AfterValidator(_label_selector)] = ""
    field_selector: Annotated[str, AfterValidator(_field_selector)] = ""
    metadata_only: bool = False
    drop_managed_fields: bool = False
    indexes: Annotated[list[Annotated[str, AfterValidator(_index_path)]], Field(max_length=32)] = []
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


class Config(_Section):
    listen: Annotated[Address, PlainValidator(_address)] = Address("127.0.0.1", 8080)
    # Serves only /metrics and the probes, so it may face the network.
    metrics_listen: Annotated[Address | None, PlainValidator(_optional_address)] = None
    allow_writes: bool = False
    allow_remote: bool = False
    max_staleness: Annotated[float, PlainValidator(_duration_or_never)] = 300.0
    # The apiserver sends a bookmark each minute, so longer silence means a dead connection.
    watch_idle_timeout: Annotated[float, PlainValidator(_duration)] = 90.0
    max_watchers: Annotated[int, Field(gt=0)] = 5000
    max_informers: Annotated[int, Field(gt=0)] = 500
    max_memory: Annotated[int | None, PlainValidator(parse_memory_limit)] = None
    verify_interval: Annotated[float, PlainValidator(_duration_or_never)] = float("inf")
    on_demand: list[Annotated[str, AfterValidator(_pattern)]] = []
    resources: list[ResourceConfig] = []

    @property
    def entries(self) -> list[ResourceConfig]:
        """All that the file wants cached."""
        return self.resources

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.listen.is_local and not self.allow_remote:
            raise ValueError(
                f"listen: {self.listen} is not loopback, and whoever reaches it acts as this service account;"
                " use 127.0.0.1, or pass --allow-remote"
            )
        wanted = sum(len(entry.namespaces) or 1 for entry in self.resources)
        if wanted > self.max_informers:
            raise ValueError(f"resources: these need {wanted} informers; raise maxInformers, or name fewer")
        return self
