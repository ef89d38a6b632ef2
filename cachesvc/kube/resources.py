"""Resources, and the ways people spell them."""

import re
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote

_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
DNS_LABEL = re.compile(_DNS_LABEL)
DNS_SUBDOMAIN = re.compile(rf"{_DNS_LABEL}(?:\.{_DNS_LABEL})*")
_VERSION = re.compile(r"v[0-9]+(?:(?:alpha|beta)[0-9]+)?")
_NAME = re.compile(r"[A-Za-z][-A-Za-z0-9]*")
LEASES = "leases.coordination.k8s.io"


class Resource(NamedTuple):
    group: str
    version: str
    plural: str

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def group_resource(self) -> str:
        """`deployments.apps` or `pods`: the same for every version."""
        return f"{self.plural}.{self.group}" if self.group else self.plural

    @property
    def root(self) -> str:
        return f"/apis/{self.api_version}" if self.group else f"/api/{self.version}"

    def path(self, namespace: str = "") -> str:
        within = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        return f"{self.root}{within}/{self.plural}"

    def __str__(self) -> str:
        return f"{self.api_version}/{self.plural}" if self.version else self.group_resource


@dataclass(frozen=True)
class ResourceInfo:
    """What discovery says of a resource."""

    resource: Resource
    kind: str
    namespaced: bool
    verbs: frozenset[str]
    aliases: frozenset[str] = frozenset()

    @property
    def lacking_verbs(self) -> str:
        """Those that an informer needs, as in `list or watch`. Empty if it can be cached."""
        return " or ".join(sorted({"list", "watch"} - self.verbs))


@dataclass(frozen=True)
class ResourceName:
    """A resource as a person wrote it. `name` is a plural, singular, kind or short name."""

    name: str
    group: str | None = None
    version: str | None = None
    # Slashes leave no doubt where a group that has dots begins.
    exact: bool = False

    @property
    def other_reading(self) -> "ResourceName | None":
        """kubectl reads `stages.v2.example.com` with v2 as a version, and as a part of the group."""
        if self.exact or not self.group or "." not in self.group:
            return None
        if self.version:
            return ResourceName(self.name, f"{self.version}.{self.group}", exact=True)
        version, _, group = self.group.partition(".")
        return ResourceName(self.name, group, version, exact=True)

    @property
    def in_full(self) -> bool:
        return self.version is not None and self.name.islower()

    @property
    def may_come_later(self) -> bool:
        """A CRD's group always has a dot, so any other name that is not served now is a mistake."""
        return "." in (self.group or "")

    @property
    def best_guess(self) -> Resource:
        return Resource(self.group or "", self.version or "", self.name.lower())

    def may_be_in(self, group: str) -> bool:
        other = self.other_reading
        return any(group.startswith(each.group or "") for each in (self, other) if each)

    def matches(self, info: ResourceInfo) -> bool:
        group, version, plural = info.resource
        if self.group not in (None, group) or self.version not in (None, version):
            return False
        return self.name.lower() in {plural, info.kind.lower(), *info.aliases}

    def abbreviates(self, info: ResourceInfo) -> bool:
        """kubectl takes the start of a group, as in `ingresses.networking`."""
        starts_group = not self.version and info.resource.group.startswith(self.group or "")
        return starts_group and ResourceName(self.name).matches(info)

    def __str__(self) -> str:
        if self.version and self.other_reading:
            return f"{self.name}.{self.version}.{self.group}"
        return str(self.best_guess._replace(plural=self.name))


def parse_resource_name(text: str) -> ResourceName:
    group: str | None
    version: str | None
    match text.split("/"):
        case [group, version, name] if "." not in version:
            group = "" if group == "core" else group
        case [version, name] if _VERSION.fullmatch(version):
            group = ""
        case [dotted]:
            name, _, rest = dotted.partition(".")
            first, _, after = rest.partition(".")
            group, version = (after, first) if _VERSION.fullmatch(first) else (rest or None, None)
        case _:
            name, group, version = "", None, None
    valid = (
        len(text) <= 400
        and _NAME.fullmatch(name)
        and (not group or DNS_SUBDOMAIN.fullmatch(group))
        and (version is None or DNS_LABEL.fullmatch(version))
    )
    if not valid:
        raise ValueError(
            f"{text!r} is not a resource name; write it like v1/pods, apps/v1/deployments or deployments.apps"
        )
    return ResourceName(name, group, version, exact="/" in text and "." in (group or ""))


def is_dns_label(text: str) -> bool:
    return len(text) <= 63 and DNS_LABEL.fullmatch(text) is not None


def is_dns_subdomain(text: str) -> bool:
    return len(text) <= 253 and DNS_SUBDOMAIN.fullmatch(text) is not None
