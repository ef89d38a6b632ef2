"""What the entries' resource names mean on this cluster, as far as discovery has said."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from cachesvc import clock
from cachesvc.config.errors import ConfigError
from cachesvc.config.queues import ChildConfig
from cachesvc.config.schema import ResourceConfig
from cachesvc.informers.reflector.phases import REFUSAL_GRACE
from cachesvc.kube.resources import Resource, ResourceInfo, ResourceName
from cachesvc.upstream.discovery import Discovery, NotServedError, may_be_custom

RECHECK_INTERVAL = 60.0


class ResolvedNames:
    def __init__(self, discovery: Discovery, on_change: Callable[[set[ResourceName]], None]) -> None:
        """`on_change` gets the names that have another meaning than before."""
        self._discovery = discovery
        self._on_change = on_change
        self._resolved: dict[ResourceName, ResourceInfo] = {}
        self._asked_at: dict[ResourceName, float] = {}

    def resource_of(self, name: ResourceName) -> Resource:
        return info.resource if (info := self._resolved.get(name)) else name.best_guess

    def may_be_namespaced(self, name: ResourceName) -> bool:
        return name not in self._resolved or self._resolved[name].namespaced

    def note_namespaced(self, resource: Resource) -> None:
        """A cluster-scoped CRD may have been made again."""
        for name, info in list(self._resolved.items()):
            if info.resource.group_resource == resource.group_resource:
                self._learn({name: replace(info, namespaced=True)})

    def unsettled(
        self, names: set[ResourceName], missing: set[Resource], unwatched: set[ResourceName]
    ) -> set[ResourceName]:
        """Those that a CRD or its versions may give another meaning. Forgets all but `names`.

        No informer runs for the `unwatched`, so none would notice a change of their CRD.
        """
        self._resolved = {name: info for name, info in self._resolved.items() if name in names}
        self._asked_at = {name: self._asked_at.get(name, -math.inf) for name in names}

        def is_unsettled(name: ResourceName) -> bool:
            if (resource := self.resource_of(name)) in missing:
                return True
            if name not in self._resolved:
                return name in unwatched or not name.in_full
            is_old = clock.now() - self._asked_at[name] > RECHECK_INTERVAL
            return is_old and name in unwatched and may_be_custom(resource)

        return set(filter(is_unsettled, names))

    async def resolve_some(self, names: set[ResourceName]) -> None:
        """Names with no version share two requests. Each other costs one, so only one is asked."""
        versioned = min(
            (name for name in names if name.version), key=self._asked_at.__getitem__, default=None
        )
        await self._resolve({name for name in names if name == versioned or not name.version}, clock.now())

    async def validate(self, entries: Sequence[ResourceConfig], since: float | None = None) -> bool:
        """False if the apiserver could not say."""
        answers = await self._resolve({entry.resource for entry in entries}, since)
        for entry in entries:
            answer = answers.get(entry.resource)
            if isinstance(answer, NotServedError) and not (entry.optional or entry.resource.may_come_later):
                raise ConfigError(f"resource: {answer}")
            if isinstance(answer, ResourceInfo) and not answer.namespaced:
                check_cluster_scoped(entry.for_resource(namespaced=False), answer.resource)
                if isinstance(entry, ChildConfig) and entry.owner:
                    check_can_own((await self._resolve({entry.owner}, since)).get(entry.owner), answer)
        return all(entry.resource in answers for entry in entries)

    async def _resolve(
        self, names: set[ResourceName], since: float | None
    ) -> dict[ResourceName, ResourceInfo | NotServedError]:
        answers = await self._discovery.resolve_all(names, since)
        self._asked_at |= dict.fromkeys(names, clock.now())
        self._learn({name: info for name, info in answers.items() if isinstance(info, ResourceInfo)})
        return answers

    def _learn(self, meanings: dict[ResourceName, ResourceInfo]) -> None:
        changed = {name for name, info in meanings.items() if self._resolved.get(name) != info}
        self._resolved |= meanings
        if changed:
            self._on_change(changed)


def check_cluster_scoped(entry: ResourceConfig, resource: Resource) -> None:
    if entry.namespaces:
        raise ConfigError(f"namespaces: {resource} is cluster-scoped; remove them from its entry")
    if entry.namespace_selector is not None:
        raise ConfigError(f"namespaceSelector: {resource} is cluster-scoped; remove it from its entry")
    if entry.shard and entry.shard.by_namespace:
        raise ConfigError(f"shardSelector: {resource} is cluster-scoped; remove it, or shard by uid")


def check_can_own(owner: ResourceInfo | NotServedError | None, child: ResourceInfo) -> None:
    if isinstance(owner, ResourceInfo) and owner.namespaced and not child.namespaced:
        raise ConfigError(
            f"children: {child.resource} is cluster-scoped and {owner.resource} is not, so nothing would"
            " collect such a child; have the worker write it, and delete it under a finalizer"
        )


class Validation:
    def __init__(self, validate: Callable[[], Awaitable[bool]]) -> None:
        """`validate` raises ConfigError for a mistake, and returns False if the apiserver could not say."""
        self._validate = validate
        self._confirmed = self._after_outage = False
        self._denied_since: float | None = None

    async def confirm(self) -> bool:
        """False means ask again later. Raises ConfigError once a mistake is certain."""
        try:
            self._confirmed, self._denied_since = self._confirmed or await self._validate(), None
        except ConfigError:
            # An apiserver that has just started may not list all its resources yet.
            self._denied_since = self._denied_since or clock.now()
            if not self._after_outage or clock.now() - self._denied_since > REFUSAL_GRACE:
                raise
        self._after_outage = not self._confirmed
        return self._confirmed
