"""Asks the apiserver which resources it serves."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import msgspec

from cachesvc.config.errors import did_you_mean
from cachesvc.kube import MalformedError
from cachesvc.kube.negotiation import JSON
from cachesvc.kube.resources import Resource, ResourceInfo, ResourceName
from cachesvc.upstream.catalog import Catalog
from cachesvc.upstream.client import Purpose, Upstream
from cachesvc.upstream.errors import UpstreamError

_T = TypeVar("_T")
_TIMEOUT = 10.0


class NotServedError(UpstreamError):
    """The apiserver has no such resource, or none that an informer can follow."""


class Discovery:
    """Nothing is remembered: resources come and go."""

    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream

    async def resolve(self, name: ResourceName) -> ResourceInfo:
        return await _resolve(name, Catalog(self._get))

    async def resolve_all(
        self, names: Iterable[ResourceName]
    ) -> dict[ResourceName, ResourceInfo | NotServedError]:
        """Leaves out the names of which the apiserver could not say."""
        catalog = Catalog(self._get)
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

    async def _get(self, path: str, expected: type[_T], accept: str = JSON) -> _T:
        body = await self._upstream.fetch(Purpose.INFORMER, path, accept, _TIMEOUT)
        try:
            return msgspec.json.decode(body, type=expected)
        except (ValueError, RecursionError):
            raise MalformedError(f"the answer to {path} is not Kubernetes discovery") from None


async def _resolve(name: ResourceName, catalog: Catalog) -> ResourceInfo:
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
    if lacking := sorted({"list", "watch"} - info.verbs):
        raise NotServedError(
            f"{info.resource} does not support {' or '.join(lacking)}, so it cannot be cached"
        )
    if namespace and not info.namespaced:
        raise NotServedError(f"{info.resource} is cluster-scoped; remove namespaces from its entry")
