"""What a suggestion must know of the cluster."""

from dataclasses import dataclass, field
from typing import NamedTuple

from cachesvc.kube import Resource, Selector
from cachesvc.kube.resources import ResourceInfo, ResourceName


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


Question = MayWatch | Selects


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

    def exists(self, resource: Resource, namespace: str, name: str) -> bool:
        return self.selects(resource, Selector(namespace), name)

    def _ask(self, question: Question) -> bool:
        if question not in self.answers:
            self.open.add(question)
        return self.answers.get(question, True)


def name_of(resource: Resource) -> ResourceName:
    return ResourceName(resource.plural, resource.group, resource.version, exact=True)
