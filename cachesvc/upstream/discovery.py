"""Asks the apiserver which resources it serves, by aggregated or legacy discovery."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import msgspec

from cachesvc.config.errors import did_you_mean
from cachesvc.kube import MalformedError
from cachesvc.kube.negotiation import JSON
from cachesvc.kube.resources import Resource, ResourceInfo, ResourceName
from cachesvc.upstream.client import Purpose, Upstream
from cachesvc.upstream.errors import ApiError, SilenceError, UpstreamError

_T = TypeVar("_T")
_TIMEOUT = 10.0

_AGGREGATED = [
    f"{JSON};g=apidiscovery.k8s.io;v={each};as=APIGroupDiscoveryList" for each in ("v2", "v2beta1")
]
_ROOT_ACCEPT = ",".join([*_AGGREGATED, JSON])
_REQUESTS_AT_ONCE = 8


class NotServedError(UpstreamError):
    """The apiserver has no such resource, or none that an informer can follow."""


class Discovery:
    """Nothing is remembered: resources come and go."""

    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream

    async def resolve(self, name: ResourceName) -> ResourceInfo:
        return await _resolve(name, _Catalog(self._upstream))

    async def resolve_all(
        self, names: Iterable[ResourceName]
    ) -> dict[ResourceName, ResourceInfo | NotServedError]:
        """Leaves out the names of which the apiserver could not say."""
        catalog = _Catalog(self._upstream)
        answers: dict[ResourceName, ResourceInfo | NotServedError] = {}
        for name in names:
            try:
                answers[name] = await _resolve(name, catalog)
            except NotServedError as error:
                answers[name] = error
            except (UpstreamError, MalformedError):
                continue
        return answers

    async def describe(self, resource: Resource) -> ResourceInfo:
        """Like `resolve`, for a resource that must be named exactly."""
        group = resource.group if resource.version else resource.group or None
        info = await self.resolve(ResourceName(resource.plural, group, resource.version or None, exact=True))
        if info.resource != resource:
            raise NotServedError(f"{resource} is served as {info.resource}")
        return info


async def _resolve(name: ResourceName, catalog: "_Catalog") -> ResourceInfo:
    served = await (catalog.in_version(name.best_guess) if name.version else catalog.around(name))
    matching = list(filter(name.matches, served))
    if not matching and (other := name.other_reading):
        served = [*served, *await catalog.around(other)] if name.version else served
        matching = list(filter(other.matches, served)) or list(filter(other.abbreviates, served))
    if matching := matching or list(filter(name.abbreviates, served)):
        # Like kubectl, take a real name before a short one, then the apiserver's preference.
        return min(
            matching, key=lambda info: name.name.lower() not in (info.resource.plural, info.kind.lower())
        )
    silent = sorted(each for each in catalog.unavailable if name.may_be_in(each.partition("/")[0]))
    caveat = f" (its discovery of {', '.join(silent)} is failing)" if silent and not name.version else ""
    raise NotServedError(f"the apiserver does not serve {name}{caveat}{_hint(name, served)}")


def _hint(name: ResourceName, served: Sequence[ResourceInfo]) -> str:
    same_name = [info.resource for info in served if ResourceName(name.name).matches(info)]
    if name.group is None:
        spellings = [each for info in served for each in (info.resource.plural, info.kind, *info.aliases)]
    else:
        spellings = [str(info.resource) if name.version else info.resource.group_resource for info in served]
    hint = f"; did you mean {same_name[0]}?" if same_name else did_you_mean(str(name), spellings)
    return hint or "; see kubectl api-resources"


def check_cacheable(info: ResourceInfo, namespace: str) -> None:
    if info.lacking_verbs:
        raise NotServedError(f"{info.resource} does not support {info.lacking_verbs}, so it cannot be cached")
    if namespace and not info.namespaced:
        raise NotServedError(f"{info.resource} is cluster-scoped; remove namespaces from its entry")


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


class _Catalog:
    """One look at what is served. Each document is asked for once, even if that fails."""

    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._answers: dict[str, Any] = {}
        self._slots = asyncio.Semaphore(_REQUESTS_AT_ONCE)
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
                async with self._slots:
                    self._answers[path] = await self._get(path, expected, accept)
            except Exception as error:
                self._answers[path] = error
        answer: _T | Exception = self._answers[path]
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def _get(self, path: str, expected: type[_T], accept: str) -> _T:
        body = await self._upstream.fetch(Purpose.INFORMER, path, accept, _TIMEOUT)
        try:
            return msgspec.json.decode(body, type=expected)
        except (ValueError, RecursionError):
            raise MalformedError(f"the answer to {path} is not Kubernetes discovery") from None


def _legacy_versions(root: _Root) -> list[Resource]:
    found = [Resource("", version, "") for version in root.versions or ()]
    for group in root.groups or ():
        preferred = group.preferred_version and group.preferred_version.version
        versions = sorted(group.versions or (), key=lambda each: each.version != preferred)
        found += [Resource(group.name, each.version, "") for each in versions]
    return found
