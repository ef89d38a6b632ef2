"""Asks the apiserver which resources it serves."""

import re
from collections.abc import Sequence
from typing import TypeVar

import msgspec

from cachesvc.config.errors import did_you_mean
from cachesvc.kube.fields import SELECTABLE_SINCE, Field, selectable_fields
from cachesvc.kube.negotiation import JSON
from cachesvc.kube.objects import MalformedError
from cachesvc.kube.resources import Resource, ResourceInfo, ResourceName
from cachesvc.upstream.client import Purpose, Upstream
from cachesvc.upstream.errors import ApiError, UpstreamError

_T = TypeVar("_T")
_TIMEOUT = 10.0
_AGGREGATED = ",".join(
    f"{JSON};g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList" for version in ("v2", "v2beta1")
)


class NotServedError(UpstreamError):
    """The apiserver has no such resource, or none that an informer can follow."""


class _Listed(msgspec.Struct, rename="camel"):
    name: str
    kind: str
    namespaced: bool
    verbs: list[str] | None = None
    singular_name: str = ""
    short_names: list[str] = []


class _ResourceList(msgspec.Struct):
    resources: list[_Listed] | None = None


class _Aggregated(msgspec.Struct, rename="camel"):
    resource: str
    scope: str = ""
    response_kind: dict[str, str] | None = None
    verbs: list[str] | None = None
    singular_resource: str = ""
    short_names: list[str] = []


class _Version(msgspec.Struct):
    version: str
    resources: list[_Aggregated] = []


class _Group(msgspec.Struct):
    metadata: dict[str, str | None] = {}
    versions: list[_Version] = []


class _GroupList(msgspec.Struct):
    items: list[_Group] = []


class _ServerVersion(msgspec.Struct):
    minor: str = ""


class Discovery:
    """Nothing is remembered: resources come and go."""

    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream

    async def resolve(self, name: ResourceName) -> ResourceInfo:
        return pick(name, await self.candidates(name))

    async def candidates(self, name: ResourceName) -> list[ResourceInfo]:
        """All that `name` could mean, and its neighbours, in the apiserver's order of preference."""
        return await (self._in_version(name.best_guess) if name.version else self._everything())

    async def describe(self, resource: Resource) -> ResourceInfo:
        """Like `resolve`, for a resource that must be named exactly."""
        info = await self.resolve(
            ResourceName(resource.plural, resource.group or None, resource.version or None)
        )
        if info.resource != resource:
            raise NotServedError(f"{resource} is served as {info.resource}")
        return info

    async def _everything(self) -> list[ResourceInfo]:
        groups = [
            g for root in ("/api", "/apis") for g in (await self._get(root, _GroupList, _AGGREGATED)).items
        ]
        return [
            ResourceInfo(
                Resource(group.metadata.get("name") or "", version.version, entry.resource),
                (entry.response_kind or {}).get("kind", ""),
                entry.scope == "Namespaced",
                frozenset(entry.verbs or ()),
                frozenset([entry.singular_resource, *entry.short_names]),
            )
            for group in groups
            for version in group.versions
            for entry in version.resources
        ]

    async def selectable_fields(self, resource: Resource) -> tuple[Field, ...]:
        if resource in SELECTABLE_SINCE:
            minor = re.match(r"[0-9]*", (await self._get("/version", _ServerVersion)).minor)
            if not minor or int(minor[0] or 0) < SELECTABLE_SINCE[resource]:
                return ()
        return selectable_fields(resource)

    async def _in_version(self, like: Resource) -> list[ResourceInfo]:
        try:
            listed = (await self._get(like.root, _ResourceList)).resources or []
        except ApiError as error:
            if error.status.code == 404:
                return []
            raise
        return [
            ResourceInfo(
                like._replace(plural=entry.name),
                entry.kind,
                entry.namespaced,
                frozenset(entry.verbs or ()),
                frozenset([entry.singular_name, *entry.short_names]),
            )
            for entry in listed
            if "/" not in entry.name
        ]

    async def _get(self, path: str, expected: type[_T], accept: str = JSON) -> _T:
        body = await self._upstream.fetch(Purpose.INFORMER, path, accept, _TIMEOUT)
        try:
            return msgspec.json.decode(body, type=expected)
        except (ValueError, RecursionError):
            raise MalformedError(f"the answer to {path} is not Kubernetes discovery") from None


def pick(name: ResourceName, served: Sequence[ResourceInfo]) -> ResourceInfo:
    matching = [info for info in served if name.matches(info)]
    if matching:
        # Like kubectl, take a real name before a short one, then the apiserver's preference.
        return min(
            matching, key=lambda info: name.name.lower() not in (info.resource.plural, info.kind.lower())
        )
    same_name = [info.resource for info in served if ResourceName(name.name).matches(info)]
    if name.group is None:
        spellings = [each for info in served for each in (info.resource.plural, info.kind, *info.aliases)]
    else:
        spellings = [str(info.resource) if name.version else info.resource.group_resource for info in served]
    hint = f"; did you mean {same_name[0]}?" if same_name else did_you_mean(str(name), spellings)
    raise NotServedError(f"the apiserver does not serve {name}{hint or '; see kubectl api-resources'}")


def check_cacheable(info: ResourceInfo, namespace: str) -> None:
    if lacking := sorted({"list", "watch"} - info.verbs):
        raise NotServedError(
            f"{info.resource} does not support {' or '.join(lacking)}, so it cannot be cached"
        )
    if namespace and not info.namespaced:
        raise NotServedError(f"{info.resource} is cluster-scoped; remove namespaces from its entry")
