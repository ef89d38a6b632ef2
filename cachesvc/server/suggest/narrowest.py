"""The least that holds what some reads of one resource need."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from cachesvc.kube import Resource, Scope, Selector
from cachesvc.kube.labels import Operator
from cachesvc.server.stats.traffic import OTHER_NAMESPACES, Listing
from cachesvc.server.suggest.needs import Facts, Need, by_name, holds

SECRETS = Resource("", "v1", "secrets")
# Each namespace, and each name, costs a watch.
MOST_NAMESPACES = 50
MOST_NAMES = 10


class Group(NamedTuple):
    """The reads that one entry is to answer."""

    listing: Listing
    # Holds "" for the whole cluster.
    namespaces: frozenset[str]

    def scope(self, resource: Resource) -> Scope:
        return Scope(resource, self.listing.selector, metadata_only=not self.listing.needs_whole_objects)

    def merged_with(self, other: "Group") -> "Group":
        return Group(self.listing.merged_with(other.listing), self.namespaces | other.namespaces)


@dataclass
class Narrowest:
    resource: Resource
    facts: Facts
    groups: list[Group] = field(default_factory=list)
    # The namespaces of the reads that no group holds, by the reason.
    left_out: dict[str, set[str]] = field(default_factory=dict)

    def cover_as_allowed(self, needs: Sequence[Need]) -> None:
        """Keeps to what the sidecar may list and watch."""
        resource, may_watch = self.resource, self.facts.may_watch
        namespaces = {need.namespace for need in needs}
        are_many = len(namespaces) > MOST_NAMESPACES or OTHER_NAMESPACES in namespaces
        is_wide = are_many and resource != SECRETS and may_watch(resource, "")
        allowed, named = [], []
        for need in needs:
            if need.namespace == OTHER_NAMESPACES and not is_wide:
                self._leave_out(need, "it was read in more namespaces than are remembered")
            elif is_wide or may_watch(resource, need.namespace):
                allowed.append(need)
            elif need.only_name and may_watch(resource, need.namespace, need.only_name):
                named.append(need)
            else:
                self._leave_out(need, "the sidecar may not list and watch it")
        self.cover(allowed)
        if is_wide:
            self.groups = [group._replace(namespaces=frozenset([""])) for group in self.groups]
        self._cover_by_name(named)

    def cover(self, needs: Sequence[Need]) -> None:
        if self.resource == SECRETS:
            self._cover_secrets(needs)
            return
        if not needs:
            return
        everything = self._one_group(needs)
        if "" in everything.namespaces and len(everything.namespaces) > 1:
            # A plain LIST of one namespace is no reason to hold every object of the cluster.
            wide = self._one_group([need for need in needs if not need.namespace])
            if _economy(wide.listing) != _economy(everything.listing):
                rest = [need for need in needs if not self._holds(wide, need)]
                self.groups += [wide, self._one_group(rest)] if rest else [wide]
                return
        self.groups.append(everything)

    def _one_group(self, needs: Sequence[Need]) -> Group:
        """A GET has no selector to share, so it keeps the lists' only if that selects its object."""
        gets = [need for need in needs if need.name]
        listings = [need.listing for need in needs if not need.name] or [Listing(Selector(), False)]
        listing = reduce(Listing.merged_with, listings)
        if any(need.listing.needs_whole_objects for need in gets):
            listing = listing._replace(needs_whole_objects=True)
        group = Group(listing, frozenset(need.namespace for need in needs))
        # A list, so that all the questions are asked in one round.
        if not all([self._holds(group, need) for need in gets]):  # noqa: C419
            return group._replace(listing=listing.merged_with(Listing(Selector(), False)))
        return group

    def _cover_secrets(self, needs: Sequence[Need]) -> None:
        """Holds all Secrets of a namespace only if a client listed them all."""
        for need in (each for each in needs if not each.name):
            if need.listing.is_widened and not _picks_some(need.listing.selector):
                self._leave_out(need, "only an entry for all Secrets would hold what was read")
                continue
            group = Group(need.listing, frozenset([need.namespace]))
            if alike := next((each for each in self.groups if _may_merge(each, group)), None):
                self.groups[self.groups.index(alike)] = alike.merged_with(group)
            elif not any(self._holds(each, need) for each in self.groups):
                self.groups.append(group)
        gets = [need for need in needs if need.name and not any(self._holds(it, need) for it in self.groups)]
        self._cover_by_name(gets)

    def _cover_by_name(self, needs: Iterable[Need]) -> None:
        groups: dict[tuple[str, bool], Group] = {}
        for need in needs:
            key = (need.only_name, not need.namespace)
            if key not in groups and len(groups) >= MOST_NAMES:
                self._leave_out(
                    need, f"it needs an entry for each name, and more than {MOST_NAMES} were read"
                )
                continue
            listing = need.listing.merged_with(Listing(by_name(need.only_name), False))
            group = Group(listing, frozenset([need.namespace]))
            groups[key] = groups.get(key, group).merged_with(group)
        self.groups += groups.values()

    def _holds(self, group: Group, need: Need) -> bool:
        reaches = not group.namespaces.isdisjoint(("", need.namespace))
        return reaches and holds(group.scope(self.resource), need, self.facts)

    def _leave_out(self, need: Need, why: str) -> None:
        self.left_out.setdefault(why, set()).add(need.namespace)


def _economy(listing: Listing) -> tuple[bool, bool]:
    return listing.selector.filtered, listing.needs_whole_objects


def _picks_some(selector: Selector) -> bool:
    """A term such as type!=x leaves nearly everything in."""
    by_label = any(each.operator not in (Operator.NOT_IN, Operator.ABSENT) for each in selector.labels)
    return by_label or any(not term.negated for term in selector.fields)


def _may_merge(one: Group, other: Group) -> bool:
    if one.listing == other.listing:
        return True
    same_reach = ("" in one.namespaces) == ("" in other.namespaces)
    same_form = one.listing.needs_whole_objects == other.listing.needs_whole_objects
    return same_reach and same_form and _picks_some(one.merged_with(other).listing.selector)
