"""The configuration's keys, each beside its default."""

import ipaddress
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from cachesvc.config.memory_limit import parse_memory_limit
from cachesvc.config.queues import MAX_QUEUES, QueueConfig
from cachesvc.config.resources import Defaults, ResourceConfig
from cachesvc.config.section import Duration, DurationOrNever, Section
from cachesvc.kube.scope import Scope

__all__ = ["Address", "Config", "QueueConfig", "ResourceConfig", "is_loopback"]

_Entry = TypeVar("_Entry", ResourceConfig, QueueConfig)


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


def _tcp_address(value: object) -> Address | None:
    if (address := _optional_address(value)) and address.socket_path:
        raise ValueError("in-cluster clients cannot use a unix socket; write it like 127.0.0.1:6443")
    return address


def _folder(value: object) -> Path | None:
    if not isinstance(value, str) or "\0" in value:
        raise ValueError(f"{value!r} is not a folder's path")
    return Path(value) if value else None


def _users(value: object) -> frozenset[int] | Literal["any"]:
    items = value if isinstance(value, list) else str(value).split(",")
    names = [str(item).strip() for item in items]
    for name in names:
        if name != "any" and not (re.fullmatch(r"[0-9]{1,10}", name) and int(name) < 2**32 - 1):
            raise ValueError(f"{name[:100]!r} is not a uid; give numbers, as `id -u NAME` prints, or any")
    return "any" if "any" in names else frozenset(map(int, names))


def _pattern(text: str) -> str:
    if not re.fullmatch(r"[-a-z0-9.*?]{1,320}", text):
        raise ValueError(
            f'{text!r} is not a pattern for resource.group; write it like "*.example.com" or pods'
        )
    return text


def _is_within(inner: Path, outer: Path) -> bool:
    return Path(os.path.normpath(inner)).is_relative_to(os.path.normpath(outer))


def _counted_scopes(entries: list[ResourceConfig]) -> list[Scope]:
    """Members do not count towards maxInformers."""
    return [
        scope for each in entries if not each.has_members for scope in each.scopes(each.resource.best_guess)
    ]


class Config(Section):
    listen: Annotated[Address, PlainValidator(_address)] = Address("127.0.0.1", 8080)
    # Serves only /metrics and the probes, so it may face the network.
    metrics_listen: Annotated[Address | None, PlainValidator(_optional_address)] = None
    # HTTPS, for clients that run on their in-cluster configuration.
    tls_listen: Annotated[Address | None, PlainValidator(_tcp_address)] = None
    client_dir: Annotated[Path | None, PlainValidator(_folder)] = None
    tls_dir: Annotated[Path | None, PlainValidator(_folder)] = None
    allow_writes: bool = False
    allow_remote: bool = False
    # Outside a pod, who may use `listen` beside the sidecar's own user and root.
    allow_users: Annotated[frozenset[int] | Literal["any"], PlainValidator(_users)] = frozenset()
    # exec, attach, portforward and proxy.
    allow_tunnels: bool = False
    max_staleness: DurationOrNever = 300.0
    # The apiserver sends a bookmark each minute, so longer silence means a dead connection.
    watch_idle_timeout: Duration = 90.0
    max_watchers: Annotated[int, Field(gt=0)] = 5000
    max_informers: Annotated[int, Field(gt=0)] = 500
    max_memory: Annotated[int | None, PlainValidator(parse_memory_limit)] = Field(
        default_factory=lambda: parse_memory_limit("auto")
    )
    verify_interval: DurationOrNever = 3600.0
    on_demand: list[Annotated[str, AfterValidator(_pattern)]] = []
    defaults: Defaults = Defaults()
    resources: list[ResourceConfig] = []
    queues: list[QueueConfig] = []

    _document: dict[str, Any] = PrivateAttr({})

    def __eq__(self, other: object) -> bool:
        """By meaning, however the two files were written."""
        return isinstance(other, Config) and self._meaning() == other._meaning()

    def _meaning(self) -> object:
        return vars(self), self.forwards_writes(has_token=True), self.forwards_tunnels(has_token=True)

    def forwards_writes(self, has_token: bool) -> bool:
        """A client with a real token could go around the sidecar, so only `false` holds it back."""
        return self.allow_writes or (has_token and "allow_writes" not in self.model_fields_set)

    def forwards_tunnels(self, has_token: bool) -> bool:
        return self.allow_tunnels or (has_token and "allow_tunnels" not in self.model_fields_set)

    @property
    def document(self) -> dict[str, Any]:
        """The file's keys as they were written, which a suggestion keeps."""
        return self._document

    @property
    def entries(self) -> list[ResourceConfig]:
        """All that the file wants cached."""
        return [*self.resources, *(source for queue in self.queues for source in queue.sources)]

    @field_validator("resources", "queues")
    @classmethod
    def _with_defaults(cls, entries: list[_Entry], info: ValidationInfo) -> list[_Entry]:
        return [each.with_defaults(info.data.get("defaults", Defaults())) for each in entries]

    @model_validator(mode="after")
    def _listeners_are_safe(self) -> Self:
        for key, address in (("listen", self.listen), ("tlsListen", self.tls_listen)):
            if address and not address.is_local and not self.allow_remote:
                raise ValueError(
                    f"{key}: {address} is not loopback, and whoever reaches it acts as this service account;"
                    " use 127.0.0.1, or pass --allow-remote"
                )
        if self.client_dir and not self.tls_listen:
            raise ValueError("clientDir: its clients need HTTPS; set tlsListen too, like 127.0.0.1:6443")
        if self.client_dir and self.tls_dir and _is_within(self.tls_dir, self.client_dir):
            raise ValueError("tlsDir: must be outside clientDir, or clients could read the key")
        return self

    @model_validator(mode="after")
    def _informers_fit(self) -> Self:
        wanted = len(_counted_scopes(self.resources))
        wanted += any(entry.namespace_selector is not None for entry in self.entries)  # For Namespaces.
        if wanted > self.max_informers:
            raise ValueError(f"resources: these need {wanted} informers; raise maxInformers, or name fewer")
        return self

    @model_validator(mode="after")
    def _queues_fit(self) -> Self:
        if len(self.queues) > MAX_QUEUES:
            raise ValueError(f"queues: there may be {MAX_QUEUES} at most; divide them among several sidecars")
        for place, queue in enumerate(self.queues):
            if problem := next(self._problems_of(queue, self.queues[:place]), None):
                raise ValueError(f"queues[{place}].{problem}")
        if (wanted := len(set(_counted_scopes(self.entries)))) > self.max_informers:
            raise ValueError(f"queues: with their sources, {wanted} informers are needed; raise maxInformers")
        return self

    def _problems_of(self, queue: QueueConfig, earlier: list[QueueConfig]) -> Iterator[str]:
        for other in earlier:
            if other.name == queue.name:
                yield f"name: another queue is called {queue.name}; rename one"
            if queue.lease and other.lease == queue.lease and other.lease_duration != queue.lease_duration:
                given = f"another queue gives the Lease {queue.lease} {other.lease_duration}s"
                yield f"leaseDuration: {given}; give both the same"
        if queue.writes and not self.allow_writes:
            key = "finalizer" if queue.children is None else "children"
            yield f"{key}: the sidecar must write for this; set allowWrites: true"
