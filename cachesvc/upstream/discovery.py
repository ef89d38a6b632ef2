"""Asks the apiserver for its version and its resources, by aggregated or legacy discovery."""

import asyncio
import contextlib
import math
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from cachesvc import clock
from cachesvc.config.errors import did_you_mean
from cachesvc.kube import MalformedError
from cachesvc.kube.negotiation import JSON
from cachesvc.kube.resources import Resource, ResourceInfo, ResourceName
from cachesvc.kube.wire import ServerVersion, parse_server_version
from cachesvc.upstream.client import Purpose, Upstream
from cachesvc.upstream.errors import ApiError, SilenceError, UpstreamError
from cachesvc.upstream.shared_requests import SharedRequests

# A CRD may be made again, with another scope. An informer that finds so asks anew.
TRUSTED_FOR = 30.0
_TIMEOUT = 10.0

_ROOTS = ("/api", "/apis")
_AGGREGATED = [
    f"{JSON};g=apidiscovery.k8s.io;v={each};as=APIGroupDiscoveryList" for each in ("v2", "v2beta1")
]
_ROOT_ACCEPT = ",".join([*_AGGREGATED, JSON])
_REQUESTS_AT_ONCE = 8


class NotServedError(UpstreamError):
    """The apiserver has no such resource, or none that an informer can follow."""


class Discovery:
    """A recent answer is used again if it has the resource. That one is not served is always asked anew.

    Where a method takes `since`, it uses no answer that was asked for before then.
    """

    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._roots = SharedRequests[Any]()
        # Clients choose these paths, so none is kept for long.
        self._versions = SharedRequests[Any](kept_for=TRUSTED_FOR)

    async def resolve(self, name: ResourceName, since: float | None = None) -> ResourceInfo:
        return await _resolve_in(name, self._catalogs(since))

    async def resolve_all(
        self, names: Iterable[ResourceName], since: float | None = None
    ) -> dict[ResourceName, ResourceInfo | NotServedError]:
        """Leaves out the names of which the apiserver could not say."""
        catalogs = self._catalogs(since)
        answers: dict[ResourceName, ResourceInfo | NotServedError] = {}
        for name in names:
            try:
                answers[name] = await _resolve_in(name, catalogs)
            except NotServedError as error:
                answers[name] = error
            except (UpstreamError, MalformedError):
                continue
        return answers

    async def describe(self, resource: Resource, since: float | None = None) -> ResourceInfo:
        """Like `resolve`, for a resource that must be named exactly."""
        group = resource.group if resource.version else resource.group or None
        name = ResourceName(resource.plural, group, resource.version or None, exact=True)
        if (info := await self.resolve(name, since)).resource != resource:
            raise NotServedError(f"{resource} is served as {info.resource}")
        return info

    def _catalogs(self, since: float | None) -> list["_Catalog"]:
        current = _Catalog(self, since or clock.now())
        return [current] if since else [_RecentCatalog(self, clock.now() - TRUSTED_FOR), current]

    def has_document(self, path: str, since: float) -> bool:
        return self._versions.find(path, since) is not None

    async def document(self, path: str, since: float) -> Any:
        requests = self._roots if path in _ROOTS else self._versions
        return await requests.answer(path, since, lambda: self._fetch(path))

    async def _fetch(self, path: str) -> msgspec.Struct:
        expected, accept = (_Root, _ROOT_ACCEPT) if path in _ROOTS else (_ResourceList, JSON)
        try:
            body = await self._upstream.fetch(Purpose.INFORMER, path, accept, _TIMEOUT)
            return msgspec.json.decode(body, type=expected)
        except ApiError as error:
            if error.status.code != 404 or path in _ROOTS:
                raise
            return _ResourceList()
        except (ValueError, RecursionError):
            raise MalformedError(f"the answer to {path} is not Kubernetes discovery") from None


async def server_version(upstream: Upstream) -> ServerVersion:
    try:
        body = await upstream.fetch(Purpose.INFORMER, "/version", JSON, _TIMEOUT)
    except ApiError as error:
        if error.status.code not in (403, 404):
            raise
        body = b""
    return parse_server_version(body)


def may_be_custom(resource: Resource) -> bool:
    """A CRD's group must have a dot."""
    return "." in resource.group


async def _resolve_in(name: ResourceName, catalogs: Sequence["_Catalog"]) -> ResourceInfo:
    for catalog in catalogs[:-1]:
        with contextlib.suppress(NotServedError):
            return await _resolve(name, catalog)
    return await _resolve(name, catalogs[-1])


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
    """One look at what is served. A document that fails is not asked for again."""

    def __init__(self, discovery: Discovery, since: float) -> None:
        self._discovery = discovery
        self._since = since
        self._failures: dict[str, Exception] = {}
        self._slots = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        # The API versions that did not say what they serve, as when an aggregated apiserver is down.
        self.unavailable: set[str] = set()

    async def in_version(self, like: Resource) -> list[ResourceInfo]:
        listed: list[_Listed] = (await self._document(like.root, self._since)).resources or []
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
        for path in _ROOTS:
            root: _Root = await self._document(path, self._since)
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

    async def _document(self, path: str, since: float) -> Any:
        if path in self._failures:
            raise self._failures[path]
        try:
            async with self._slots:
                return await self._discovery.document(path, since)
        except Exception as error:
            self._failures[path] = error
            raise


class _RecentCatalog(_Catalog):
    """Takes every API version from aggregated discovery, which costs two requests for all."""

    async def in_version(self, like: Resource) -> list[ResourceInfo]:
        # A version's own document is asked for when something has changed, and so may be the newer.
        if not self._discovery.has_document(like.root, self._since):
            with contextlib.suppress(ApiError, MalformedError):
                since = self._since if may_be_custom(like) else -math.inf
                root: _Root = await self._document("/apis" if like.group else "/api", since)
                groups = (group for group in root.items or () if group.metadata.name == like.group)
                served = [
                    it for each in groups for it in self._aggregated(each) if it.resource[:2] == like[:2]
                ]
                if served and all(each.kind for each in served) and like.api_version not in self.unavailable:
                    return served
        return await super().in_version(like)


def _legacy_versions(root: _Root) -> list[Resource]:
    found = [Resource("", version, "") for version in root.versions or ()]
    for group in root.groups or ():
        preferred = group.preferred_version and group.preferred_version.version
        versions = sorted(group.versions or (), key=lambda each: each.version != preferred)
        found += [Resource(group.name, each.version, "") for each in versions]
    return found
