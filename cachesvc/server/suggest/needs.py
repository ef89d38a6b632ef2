"""What an entry must hold to answer each recorded read, and what must be known of the cluster to tell."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from cachesvc.config.schema import ResourceConfig
from cachesvc.kube import Resource, Scope, Selector
from cachesvc.kube.fields import NAME, Term, is_selectable
from cachesvc.kube.resources import ResourceInfo, ResourceName, is_dns_label
from cachesvc.server.stats.traffic import OTHER_NAMESPACES, Listing, Usage, needs_body


class MayWatch(NamedTuple):
    """May the sidecar list and watch these objects?"""

    resource: Resource
    namespace: str = ""
    name: str = ""


class Selects(NamedTuple):
    """Does the object exist, and match the selector?"""

    resource: Resource
    selector: Selector
    name: str


@dataclass(frozen=True)
class Streams:
    """Can an informer load by a streaming list? The namespace and name are where it may try."""

    resource: Resource
    namespace: str
    name: str


Question = MayWatch | Selects | Streams


@dataclass
class Facts:
    """Which questions matter depends on the answers, so a suggestion is made again until none is open."""

    # What discovery says of each name, or why it says nothing.
    served: dict[ResourceName, ResourceInfo | str] = field(default_factory=dict)
    # The namespaces that each running `namespaceSelector` selects.
    members: dict[str, set[str]] = field(default_factory=dict)
    answers: dict[Question, bool] = field(default_factory=dict)
    open: set[Question] = field(default_factory=set)

    def may_watch(self, resource: Resource, namespace: str, name: str = "") -> bool:
        return self._ask(MayWatch(resource, namespace, name))

    def selects(self, resource: Resource, selector: Selector, name: str) -> bool:
        return self._ask(Selects(resource, selector, name))

    def streams(self, resource: Resource, namespace: str, name: str) -> bool:
        # Until the other questions are answered, the sidecar may not be permitted there.
        return bool(self.open) or self._ask(Streams(resource, namespace, name))

    def exists(self, resource: Resource, namespace: str, name: str) -> bool:
        return self.selects(resource, Selector(namespace), name)

    def _ask(self, question: Question) -> bool:
        if question not in self.answers:
            self.open.add(question)
        return self.answers.get(question, True)


def name_of(resource: Resource) -> ResourceName:
    return ResourceName(resource.plural, resource.group, resource.version, exact=True)


class Need(NamedTuple):
    namespace: str
    listing: Listing
    # Set for a GET, whose listing selects that name.
    name: str = ""

    @property
    def only_name(self) -> str:
        return self.listing.selector.only_name


def needs_of(info: ResourceInfo, usages: Mapping[str, Usage]) -> Iterator[Need]:
    """Leaves out reads that name no place where such an object could be."""
    for namespace, usage in sorted(usages.items()):
        is_valid = namespace == OTHER_NAMESPACES or is_dns_label(namespace)
        if namespace and not (info.namespaced and is_valid):
            continue
        for listing in usage.listings:
            yield Need(namespace, _for_an_entry(info.resource, listing))
        if info.namespaced and not namespace:
            continue
        for name in sorted(usage.names):
            yield Need(namespace, Listing(by_name(name), usage.gets_whole_objects), name)
        if usage.has_more_names and not usage.names:
            yield Need(namespace, Listing(Selector(), usage.gets_whole_objects, is_widened=True))


def by_name(name: str) -> Selector:
    return Selector(fields=(Term(NAME, name),))


def holds(scope: Scope, need: Need, facts: Facts) -> bool:
    """Namespaces aside. An object that does not exist counts as held: a wider scope would not help."""
    selector, listing = scope.selector._replace(namespace=need.namespace), need.listing
    if scope.metadata_only and (listing.needs_whole_objects or needs_body(listing.selector, selector)):
        return False
    if selector.covers(listing.selector._replace(namespace=need.namespace)):
        return True
    if not need.name or need.namespace == OTHER_NAMESPACES:
        return False
    resource, name = scope.resource, need.name
    return facts.selects(resource, selector, name) or not facts.exists(resource, need.namespace, name)


def entry_holds(entry: ResourceConfig, resource: Resource, need: Need, facts: Facts) -> bool:
    if need.namespace == OTHER_NAMESPACES:
        reaches, namespace = entry.is_cluster_wide or entry.namespace_selector is not None, ""
    else:
        namespace = need.namespace
        is_member = namespace in namespaces_of(entry, facts) if namespace else entry.merges
        reaches = entry.is_cluster_wide or is_member
    scope = entry.scope_in(resource, namespace) if reaches else None
    return scope is not None and holds(scope, need, facts)


def namespaces_of(entry: ResourceConfig, facts: Facts) -> set[str]:
    selected = () if entry.namespace_selector is None else facts.members.get(entry.namespace_selector, ())
    return {*entry.namespaces, *selected}


def _for_an_entry(resource: Resource, listing: Listing) -> Listing:
    """An entry's selector goes to the apiserver, which knows nothing of the cache's own indexes."""
    asked = listing.selector
    fields = tuple(term for term in asked.fields if is_selectable(resource, term.path))
    selector = asked._replace(fields=fields)
    is_whole = listing.needs_whole_objects or needs_body(asked, selector)
    return Listing(selector, is_whole, listing.is_widened or fields != asked.fields)
