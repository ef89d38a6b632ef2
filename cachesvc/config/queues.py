"""An entry under `queues`."""

from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, Field, PlainValidator, PrivateAttr, model_validator

from cachesvc.config.resources import Defaults, ResourceConfig, index_path
from cachesvc.config.section import Duration, DurationOrNever, Section, duration
from cachesvc.kube.labels import Operator, parse_labels
from cachesvc.kube.predicates import CHOICES, Predicate, parse_predicate
from cachesvc.kube.resources import ResourceName, is_dns_label, is_dns_subdomain

MAX_QUEUES = 100
LEASE_SECONDS = 15
_SHORTEST_LEASE, _LONGEST_LEASE = 3, 180


class LeaseName(NamedTuple):
    namespace: str  # Empty for the sidecar's own.
    name: str

    def within(self, own_namespace: str) -> "LeaseName":
        return LeaseName(self.namespace or own_namespace, self.name)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


def _lease(value: object) -> LeaseName:
    namespace, slash, name = value.rpartition("/") if isinstance(value, str) else ("", "", "")
    if (slash and not is_dns_label(namespace)) or not is_dns_subdomain(name):
        raise ValueError(f"{value!r} does not name a Lease; write NAMESPACE/NAME or NAME, like ops/rollouts")
    return LeaseName(namespace, name)


def _lease_duration(value: object) -> int:
    if (seconds := duration(value)) % 1 or not _SHORTEST_LEASE <= seconds <= _LONGEST_LEASE:
        raise ValueError(f"must be whole seconds, from {_SHORTEST_LEASE}s to {_LONGEST_LEASE}s")
    return int(seconds)


def _name(name: str) -> str:
    if not is_dns_label(name):
        raise ValueError(f"{name[:100]!r} is not a queue name; use up to 63 of a-z, 0-9 and -")
    return name


def _predicate(value: object) -> Predicate:
    if not isinstance(value, str):
        raise ValueError(f"must be one string; write {CHOICES}")
    return parse_predicate(value)


def _is_label_key(key: str) -> bool:
    try:
        return [(each.key, each.operator) for each in parse_labels(key)] == [(key, Operator.EXISTS)]
    except ValueError:
        return False


def _label_key(key: str) -> str:
    if not _is_label_key(key):
        raise ValueError(f"{key!r} is not a label's key; write it like example.com/rollout")
    return key


def _finalizer(name: str) -> str:
    if not ("/" in name and _is_label_key(name)):
        raise ValueError(f"{name[:100]!r} is not a finalizer's name; write it like example.com/dns-record")
    return name


class SourceConfig(ResourceConfig):
    """A resource whose events trigger a queue."""

    predicate: Annotated[Predicate | None, PlainValidator(_predicate)] = None


class ChildConfig(SourceConfig):
    """A source under `children`, whose objects the queue applies and deletes."""

    # The resource of the queue's `for`.
    _owner: ResourceName | None = PrivateAttr(None)

    @property
    def owner(self) -> ResourceName | None:
        return self._owner

    @model_validator(mode="after")
    def _keeps_whole_objects(self) -> Self:
        if self.metadata_only or self.drop_managed_fields:
            key = "metadataOnly" if self.metadata_only else "dropManagedFields"
            raise ValueError(f"only whole objects tell whether a child is unchanged; remove {key}")
        return self

    def owned_by(self, owner: ResourceName) -> Self:
        child = self.model_copy()
        child._owner = owner
        return child


class WatchConfig(SourceConfig):
    """A source under `watches`, with the way in which its events map to keys."""

    referenced_by: Annotated[str, AfterValidator(index_path)] = ""
    name_label: Annotated[str, AfterValidator(_label_key)] = ""
    all: bool = False
    when_read: bool = False

    @model_validator(mode="after")
    def _maps_in_one_way(self) -> Self:
        if sum(map(bool, (self.referenced_by, self.name_label, self.all, self.when_read))) != 1:
            raise ValueError(
                "must say which objects its events concern; give exactly one of"
                " `referencedBy: PATH`, `nameLabel: KEY`, `whenRead: true` and `all: true`"
            )
        return self

    def with_defaults(self, defaults: Defaults) -> Self:
        """An event that may concern any key must reach every shard."""
        unsharded = defaults.model_copy(update={"shard_selector": ""})
        return super().with_defaults(unsharded if self.all or self.when_read else defaults)


class QueueConfig(Section):
    name: Annotated[str, AfterValidator(_name)]
    reconciled: Annotated[SourceConfig, Field(alias="for")]
    owns: list[SourceConfig] = []
    # Even an empty list says that its workers leave the writing to the sidecar.
    children: list[ChildConfig] | None = None
    watches: list[WatchConfig] = []
    finalizer: Annotated[str, AfterValidator(_finalizer)] = ""
    resync: DurationOrNever = 10 * 3600.0
    claim_timeout: Duration = 120.0
    max_backoff: Duration = 300.0
    lease: Annotated[LeaseName | None, PlainValidator(_lease)] = None
    lease_duration: Annotated[int, PlainValidator(_lease_duration)] = LEASE_SECONDS

    @property
    def sources(self) -> list[SourceConfig]:
        return [self.reconciled, *self.owns, *(self.children or ()), *self.watches]

    @property
    def writes(self) -> bool:
        return self.children is not None or bool(self.finalizer)

    @property
    def triggering(self) -> object:
        """What every key must run again for, if it changes."""
        return self.reconciled, self.owns, self.children, self.watches, self.finalizer

    @property
    def manager(self) -> str:
        """The field manager of what the sidecar writes for it."""
        return f"cachesvc-{self.name}"

    def with_defaults(self, defaults: Defaults) -> Self:
        """Raises ValueError if they do not fit it."""
        # `managedFields` tell whether a child or a status is unchanged.
        whole, owner = defaults.model_copy(update={"drop_managed_fields": False}), self.reconciled.resource
        children = self.children and [each.with_defaults(whole).owned_by(owner) for each in self.children]
        queue = self.model_copy(
            update={
                "reconciled": self.reconciled.with_defaults(defaults if children is None else whole),
                "children": children,
                "owns": [each.with_defaults(defaults) for each in self.owns],
                "watches": [each.with_defaults(defaults) for each in self.watches],
            }
        )
        for source in queue.sources:
            if source.shard and not source.shard.by_namespace:
                raise ValueError(
                    f"the shardSelector of {source.resource} in the queue {self.name} is by uid,"
                    " which differs between an owner and its children; shard by object.metadata.namespace"
                )
        return queue

    @model_validator(mode="after")
    def _references_can_be_read(self) -> Self:
        for path in (each.referenced_by for each in self.watches if self.reconciled.metadata_only):
            if path and not path.startswith("metadata."):
                raise ValueError(
                    f"`referencedBy: {path}` needs whole objects; remove metadataOnly from `for`"
                )
        return self
