"""Which objects a request or an informer is about, and when one covers another."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

from cachesvc.kube import fields, labels
from cachesvc.kube.fields import NAME, FieldValue, Term
from cachesvc.kube.labels import Requirement
from cachesvc.kube.objects import key_field
from cachesvc.kube.resources import Resource
from cachesvc.kube.shards import Shard


class Selectable(Protocol):
    @property
    def key(self) -> str: ...

    @property
    def uid(self) -> str: ...

    @property
    def labels(self) -> Mapping[str, str]: ...

    def field(self, path: str) -> FieldValue: ...


class Selector(NamedTuple):
    namespace: str = ""  # Empty for all.
    labels: tuple[Requirement, ...] = ()
    fields: tuple[Term, ...] = ()
    shard: Shard | None = None

    @property
    def filtered(self) -> bool:
        return bool(self.labels or self.fields or self.shard)

    @property
    def label_text(self) -> str:
        return ",".join(map(str, self.labels))

    @property
    def field_text(self) -> str:
        return ",".join(map(str, self.fields))

    @property
    def shard_text(self) -> str:
        return str(self.shard or "")

    @property
    def only_name(self) -> str:
        """The name that it asks for, if any. RBAC can allow a list and a watch of one name."""
        return next((term.value for term in self.fields if term.path == NAME and not term.negated), "")

    def spans(self, key: str) -> bool:
        return not self.namespace or key.startswith(f"{self.namespace}/")

    def may_match_key(self, key: str) -> bool:
        """By the terms that a name and namespace alone can settle."""
        if self.shard and not self.shard.may_hold(key):
            return False
        return self.spans(key) and all(
            (value := key_field(key, term.path)) is None or term.accepts(value) for term in self.fields
        )

    def matches(self, item: Selectable) -> bool:
        # Plain loops: this runs for each object of a list and each event of a watch.
        for requirement in self.labels:
            if not requirement.accepts(item.labels.get(requirement.key)):
                return False
        for term in self.fields:
            if not term.accepts(item.field(term.path)):
                return False
        if self.shard and not self.shard.may_hold(item.key, item.uid):
            return False
        return not self.namespace or self.spans(item.key)

    def covers(self, narrower: "Selector") -> bool:
        """True only if everything that `narrower` matches, this matches."""
        if self.namespace and self.namespace != narrower.namespace:
            return False
        return not self.filtered or (
            all(labels.implies(narrower.labels, requirement) for requirement in self.labels)
            and all(fields.implies(narrower.fields, term) for term in self.fields)
            and (not self.shard or self.shard.covers(narrower.shard, narrower.namespace))
        )

    def within(self, wider: "Selector") -> "Selector":
        """What is left to check on objects that `wider` matched, whose fields only the apiserver may know."""
        if not (wider.fields or wider.shard):
            return self
        fields = tuple(term for term in self.fields if term not in wider.fields)
        return self._replace(fields=fields, shard=None if self.shard == wider.shard else self.shard)


@dataclass(frozen=True)
class Scope:
    """What one informer holds."""

    resource: Resource
    selector: Selector = Selector()  # noqa: RUF009 (it is immutable)
    metadata_only: bool = False
    drop_managed_fields: bool = False

    def __hash__(self) -> int:
        return hash(self.id)

    @cached_property
    def id(self) -> str:
        selector = self.selector
        parts = [str(self.resource), selector.namespace, selector.label_text, selector.field_text]
        parts += [selector.shard_text] if selector.shard else []
        digest = hashlib.sha256(repr([*parts, self.metadata_only, self.drop_managed_fields]).encode())
        return f"{self.resource.plural}-{digest.hexdigest()[:10]}"

    def in_namespace(self, namespace: str) -> "Scope":
        return replace(self, selector=self.selector._replace(namespace=namespace))

    def covers(self, narrower: "Scope") -> bool:
        """True if an informer of this scope can stand in for one of `narrower`."""
        return (
            self.resource == narrower.resource
            and self.metadata_only <= narrower.metadata_only
            and self.drop_managed_fields <= narrower.drop_managed_fields
            and self.selector.covers(narrower.selector)
            and all(self._can_check(term.path) for term in narrower.selector.within(self.selector).fields)
        )

    def _can_check(self, path: str) -> bool:
        return fields.is_selectable(self.resource, path) and (
            not self.metadata_only or path.startswith("metadata.")
        )

    def __str__(self) -> str:
        selector = self.selector
        text = f"{self.resource} in {selector.namespace}" if selector.namespace else str(self.resource)
        terms = ",".join(filter(None, [selector.label_text, selector.field_text, selector.shard_text]))
        return f"{text} ({terms})" if terms else text
