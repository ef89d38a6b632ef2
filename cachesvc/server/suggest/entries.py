"""The entries to suggest for one resource, beside those that stay, and within `defaults`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cachesvc.config.resources import Defaults, ResourceConfig
from cachesvc.kube import Resource, Selector
from cachesvc.kube.encoding import WireFormat
from cachesvc.kube.request import PlainReads, strictest
from cachesvc.kube.resources import ResourceInfo
from cachesvc.server.stats.traffic import MOST_NAMES, OTHER_NAMESPACES, Listing, Usage
from cachesvc.server.suggest.narrowest import SECRETS, Group, Narrowest
from cachesvc.server.suggest.needs import Facts, Need, entry_holds, namespaces_of, needs_of
from cachesvc.upstream.listwatch import WATCH_SECONDS

_NAMESPACES_SHOWN = 5


@dataclass
class Balance:
    """In requests to the apiserver, if informers lived for only one run of a command."""

    cost: int = 0
    saved: int = 0

    def __str__(self) -> str:
        return f"would cost {self.cost} request{'s' * (self.cost != 1)} and save {self.saved}"


class SuggestedEntry(NamedTuple):
    # As in the config file.
    keys: dict[str, Any] | str
    comments: tuple[str, ...] = ()


@dataclass
class Advice:
    resource: Resource
    entries: list[SuggestedEntry] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    # Some reads are forwarded only because their program watches it.
    is_watched: bool = False
    # For one run: of the entries that are there only to save requests.
    balance: Balance = field(default_factory=Balance)


@dataclass
class Adviser:
    info: ResourceInfo
    usages: Mapping[str, Usage]
    defaults: Defaults
    # The resource's entries and queue sources that stay.
    kept: Sequence[ResourceConfig]
    facts: Facts
    # Set if the informers would live for only one run, of this length.
    run_seconds: float | None = None

    def advise(self) -> Advice:
        resource, advice = self.info.resource, Advice(self.info.resource)
        needs = list(needs_of(self.info, self.usages))
        watched = {namespace: usage.watched for namespace, usage in self.usages.items() if usage.watched}
        if self._plain_reads == "cached":
            needs += needs_of(self.info, watched)
        advice.is_watched = bool(watched) and self._plain_reads == "auto"
        needs = self._not_held(needs, self.kept)
        advice.entries = self._within_defaults(needs)
        needs = self._not_held(needs, [self._loaded(entry.keys) for entry in advice.entries])
        narrowest = Narrowest(resource, self.facts)
        narrowest.cover_as_allowed(needs)
        if self.run_seconds is not None and narrowest.groups:
            answered = [*self.usages.items(), *(watched.items() if self._plain_reads == "cached" else ())]
            advice.balance = self._keep_what_pays(narrowest, answered, self.run_seconds)
        advice.entries += [self._entry(group, self._place_of(group)) for group in narrowest.groups]
        for why, namespaces in narrowest.left_out.items():
            advice.left_out.append(f"{resource}{self._where(namespaces)}: {why}")
        return advice

    @property
    def _plain_reads(self) -> PlainReads:
        """For new entries. They are never less strict than `defaults`, or than an entry that stays."""
        return strictest(each.plain_reads for each in (self.defaults, *self.kept))

    def _within_defaults(self, needs: Sequence[Need]) -> list[SuggestedEntry]:
        """Entries that name no namespaces follow tenants, and take part in a merged view."""
        resource, facts = self.info.resource, self.facts
        widest = self._loaded({"resource": str(resource)})
        if widest.is_cluster_wide and not widest.shard:
            return []
        named, members = widest.namespaces, sorted(namespaces_of(widest, facts))
        inside = [need for need in needs if entry_holds(widest, resource, need, facts)]
        # A selected namespace that is refused does not hold readiness back, but a named one does.
        required = [""] if widest.is_cluster_wide else named
        if not inside or not all(facts.may_watch(resource, each) for each in required):
            return []
        if members and not any(facts.may_watch(resource, each) for each in members):
            return []
        narrowest = Narrowest(resource, facts)
        narrowest.cover(inside)
        # Each takes the shard of `defaults`, which holds all of these reads.
        return [self._entry(group, {}) for group in narrowest.groups]

    def _keep_what_pays(
        self, narrowest: Narrowest, answered: list[tuple[str, Usage]], seconds: float
    ) -> Balance:
        """Reads are counted by namespace, so that is what is kept or left out."""
        resource, groups, first = self.info.resource, narrowest.groups, narrowest.groups[0]
        streams = self.facts.streams(resource, min(first.namespaces), first.listing.selector.only_name)
        price = (1 if streams else 2) + int(seconds // min(WATCH_SECONDS))
        # The first LIST of a custom resource needs one of the sidecar's, which tells the list's kind.
        needs_list = (
            streams and WireFormat.guess(resource, "").is_custom and first.listing.needs_whole_objects
        )
        kept, left_out, dropped = Balance(), Balance(), set[str]()
        namespaces = {namespace for group in groups for namespace in group.namespaces}
        # Each namespace alone, unless an informer of the whole cluster shares their reads.
        for place in [namespaces] if "" in namespaces else [{each} for each in sorted(namespaces)]:
            usages = [usage for namespace, usage in answered if not place.isdisjoint(("", namespace))]
            cost = price * sum(len(group.namespaces & place) for group in groups)
            cost += needs_list and not kept.cost and any(each.has_list for each in usages)
            saved = sum(each.cacheable_reads for each in usages)
            # A client's watch reconnects as the informer's does, so only chance could tell them apart.
            pays = saved >= cost or any(each.has_watch for each in usages)
            balance = kept if pays else left_out
            balance.cost += cost
            balance.saved += saved
            if not pays:
                dropped |= place
        if dropped:
            narrowest.left_out[f"caching it {left_out}"] = dropped
        narrowest.groups = [Group(it.listing, rest) for it in groups if (rest := it.namespaces - dropped)]
        return kept

    def _place_of(self, group: Group) -> dict[str, Any]:
        """Undoes whatever `defaults` would change."""
        place: dict[str, Any] = {}
        if "" not in group.namespaces:
            place["namespaces"] = sorted(group.namespaces)
            if self.defaults.all_namespaces == "merge":
                place["allNamespaces"] = "forward"
        elif self.info.namespaced and not self.defaults.is_cluster_wide:
            place["namespaces"] = ["*"]
        if group.listing.selector.shard or self.defaults.shard:
            place["shardSelector"] = group.listing.selector.shard_text
        return place

    def _entry(self, group: Group, place: dict[str, Any]) -> SuggestedEntry:
        listing, comments = group.listing, []
        selector = listing.selector
        keys: dict[str, Any] = {"resource": str(self.info.resource), **place}
        narrowing = {"labelSelector": selector.label_text, "fieldSelector": selector.field_text}
        keys |= {key: text for key, text in narrowing.items() if text}
        indexes = sorted({path for each in self.kept for path in each.indexes})[:32]
        if not listing.needs_whole_objects:
            keys["metadataOnly"] = True
        elif indexes:
            keys["indexes"] = indexes
        if self._plain_reads != self.defaults.plain_reads:
            keys["plainReads"] = self._plain_reads
        usages = {name: it for name, it in self.usages.items() if not group.namespaces.isdisjoint(("", name))}
        if self.info.resource == SECRETS:
            comments.append(_about_secrets(listing))
        if selector.filtered and any(each.has_more_names for each in usages.values()):
            comments.append(
                f"Of the names that were read, only the first {MOST_NAMES} were checked against it."
            )
        return SuggestedEntry(keys, tuple(comments))

    def _not_held(self, needs: Iterable[Need], entries: Sequence[ResourceConfig]) -> list[Need]:
        resource, facts = self.info.resource, self.facts
        return [need for need in needs if not any(entry_holds(it, resource, need, facts) for it in entries)]

    def _loaded(self, keys: object) -> ResourceConfig:
        entry = ResourceConfig.model_validate(keys).with_defaults(self.defaults)
        return entry.for_resource(self.info.namespaced)

    def _where(self, namespaces: set[str]) -> str:
        names = sorted(namespaces - {"", OTHER_NAMESPACES})
        more = len(names) - _NAMESPACES_SHOWN
        places = ["all namespaces"] if "" in namespaces and self.info.namespaced else []
        places += [*names[:_NAMESPACES_SHOWN], *([f"{more} more"] if more > 0 else [])]
        return f" in {', '.join(places)}" if places else ""


def _about_secrets(listing: Listing) -> str:
    which = "all Secrets there, since a client listed them all"
    which = which if listing.selector == Selector() else "these Secrets"
    held = which if listing.needs_whole_objects else f"the metadata of {which}"
    return f"The sidecar's memory will hold {held}."
