"""Reads the apiserver's discovery documents, aggregated or legacy."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec

from cachesvc.kube import MalformedError
from cachesvc.kube.negotiation import JSON
from cachesvc.kube.resources import Resource, ResourceInfo, ResourceName
from cachesvc.upstream.errors import ApiError, SilenceError

_T = TypeVar("_T")
_AGGREGATED = [
    f"{JSON};g=apidiscovery.k8s.io;v={each};as=APIGroupDiscoveryList" for each in ("v2", "v2beta1")
]
_ROOT_ACCEPT = ",".join([*_AGGREGATED, JSON])
_REQUESTS_AT_ONCE = 8


class _Listed(msgspec.Struct, rename="camel"):
    name: str
    kind: str
    namespaced: bool
    verbs: list[str] | None = None
    singular_name: str = ""
    short_names: list[str] | None = None


class _ResourceList(msgspec.Struct):
    resources: list[_Listed] | None = None


class _Aggregated(msgspec.Struct, rename="camel"):
    resource: str
    scope: str = ""
    response_kind: dict[str, str] | None = None
    verbs: list[str] | None = None
    singular_resource: str = ""
    short_names: list[str] | None = None


class _Version(msgspec.Struct):
    version: str
    resources: list[_Aggregated] | None = None
    freshness: str = ""


class _Named(msgspec.Struct):
    name: str = ""


class _Group(msgspec.Struct):
    metadata: _Named = msgspec.field(default_factory=_Named)
    versions: list[_Version] | None = None


class _LegacyGroup(msgspec.Struct, rename="camel"):
    name: str
    versions: list[_Version] | None = None
    preferred_version: _Version | None = None


class _Root(msgspec.Struct):
    """Aggregated discovery has `items`. Legacy discovery has `versions` at /api, and `groups` at /apis."""

    items: list[_Group] | None = None
    versions: list[str] | None = None
    groups: list[_LegacyGroup] | None = None


class Catalog:
    """One look at what is served. Each document is asked for once, even if that fails."""

    def __init__(self, get: Callable[[str, Any, str], Awaitable[Any]]) -> None:
        self._get = get
        self._answers: dict[str, Any] = {}
        self._turns = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        # The API versions that did not say what they serve, as when an aggregated apiserver is down.
        self.unavailable: set[str] = set()

    async def in_version(self, like: Resource) -> list[ResourceInfo]:
        try:
            listed = (await self._document(like.root, _ResourceList, JSON)).resources or []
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
                frozenset([entry.singular_name, *(entry.short_names or ())]),
            )
            for entry in listed
            if "/" not in entry.name
        ]

    async def around(self, name: ResourceName) -> list[ResourceInfo]:
        """All that `name` could mean, and its neighbours, in the apiserver's order of preference."""
        served: list[ResourceInfo] = []
        for path in ("/api", "/apis"):
            root = await self._document(path, _Root, _ROOT_ACCEPT)
            served += [info for group in root.items or () for info in self._aggregated(group)]
            lookups = [
                self._legacy(like, name) for like in _legacy_versions(root) if name.may_be_in(like.group)
            ]
            for answer in await asyncio.gather(*lookups, return_exceptions=True):
                if isinstance(answer, BaseException):
                    raise answer
                served += answer
        return served

    def _aggregated(self, group: _Group) -> list[ResourceInfo]:
        name, versions = group.metadata.name, group.versions or []
        self.unavailable |= {f"{name}/{each.version}" for each in versions if each.freshness == "Stale"}
        return [
            ResourceInfo(
                Resource(name, version.version, entry.resource),
                (entry.response_kind or {}).get("kind", ""),
                entry.scope == "Namespaced",
                frozenset(entry.verbs or ()),
                frozenset([entry.singular_resource, *(entry.short_names or ())]),
            )
            for version in sorted(versions, key=lambda each: each.freshness == "Stale")
            for entry in version.resources or ()
        ]

    async def _legacy(self, like: Resource, name: ResourceName) -> list[ResourceInfo]:
        """As for kubectl, one broken extension does not hide the other groups."""
        try:
            return await self.in_version(like)
        except (ApiError, MalformedError, SilenceError) as error:
            throttled = isinstance(error, ApiError) and error.status.code == 429
            if throttled or "." not in like.group or like.group == name.group:
                raise
            self.unavailable.add(like.api_version)
            return []

    async def _document(self, path: str, expected: type[_T], accept: str) -> _T:
        if path not in self._answers:
            try:
                async with self._turns:
                    self._answers[path] = await self._get(path, expected, accept)
            except Exception as error:
                self._answers[path] = error
        answer: _T | Exception = self._answers[path]
        if isinstance(answer, Exception):
            raise answer
        return answer


def _legacy_versions(root: _Root) -> list[Resource]:
    found = [Resource("", version, "") for version in root.versions or ()]
    for group in root.groups or ():
        preferred = group.preferred_version and group.preferred_version.version
        versions = sorted(group.versions or (), key=lambda each: each.version != preferred)
        found += [Resource(group.name, each.version, "") for each in versions]
    return found
