"""What informers would cost the apiserver, and save it, if they lived for only one run of a command."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cachesvc.kube import Resource
from cachesvc.kube.encoding import WireFormat
from cachesvc.server.stats.traffic import Usage
from cachesvc.server.suggest.narrowest import Group
from cachesvc.server.suggest.needs import Facts
from cachesvc.upstream.listwatch import WATCH_SECONDS

# Discovery and the apiserver's version, which all informers share.
SHARED_REQUESTS = 3


class Balance(NamedTuple):
    """In requests to the apiserver."""

    cost: int = 0
    saved: int = 0

    def plus(self, other: "Balance") -> "Balance":
        return Balance(self.cost + other.cost, self.saved + other.saved)

    def __str__(self) -> str:
        return f"would cost {self.cost} request{'s' * (self.cost != 1)} and save {self.saved}"


@dataclass
class Ledger:
    """For one resource. Reads are counted by namespace, so that is what is kept or left out."""

    resource: Resource
    # Those that the entries would answer.
    usages: Sequence[Mapping[str, Usage]]
    run_seconds: float
    facts: Facts
    kept: Balance = field(default_factory=Balance)
    left_out: Balance = field(default_factory=Balance)
    left_out_namespaces: set[str] = field(default_factory=set)

    def paying(self, groups: Sequence[Group]) -> list[Group]:
        if not groups:
            return []
        first = groups[0]
        streams = self.facts.streams(self.resource, min(first.namespaces), first.listing.selector.only_name)
        price = (1 if streams else 2) + int(self.run_seconds // min(WATCH_SECONDS))
        # The first LIST of a custom resource needs one of the sidecar's, which tells the list's kind.
        is_custom = WireFormat.guess(self.resource, "").is_custom
        needs_list = streams and is_custom and first.listing.needs_whole_objects
        for namespaces in _places(groups):
            informers = sum(len(group.namespaces & namespaces) for group in groups)
            usages = [
                usage
                for by_namespace in self.usages
                for namespace, usage in by_namespace.items()
                if not namespaces.isdisjoint(("", namespace))
            ]
            cost = informers * price + (
                needs_list and not self.kept.cost and any(it.has_list for it in usages)
            )
            balance = Balance(cost, sum(each.cacheable_reads for each in usages))
            # A client's watch reconnects as the informer's does, so only chance could tell them apart.
            if balance.saved >= balance.cost or any(each.has_watch for each in usages):
                self.kept = self.kept.plus(balance)
            else:
                self.left_out = self.left_out.plus(balance)
                self.left_out_namespaces |= namespaces
        narrowed = (it._replace(namespaces=it.namespaces - self.left_out_namespaces) for it in groups)
        return [group for group in narrowed if group.namespaces]


def _places(groups: Sequence[Group]) -> Iterator[set[str]]:
    """Each namespace alone, unless an informer of the whole cluster shares their reads."""
    namespaces = {namespace for group in groups for namespace in group.namespaces}
    if "" in namespaces:
        yield namespaces
    else:
        yield from ({each} for each in sorted(namespaces))
