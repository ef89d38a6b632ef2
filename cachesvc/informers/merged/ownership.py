"""The order in which views show a namespace, so that no client sees an owner without its objects. No I/O."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

from cachesvc.kube.fields import OWNER
from cachesvc.store import StoredObject

Group = TypeVar("Group", bound=Hashable)


def owned_first(groups: Mapping[Group, Sequence[StoredObject]]) -> list[Group]:
    """Each group comes before those that own its objects, unless they own each other."""
    group_of = {stored.uid: group for group, objects in groups.items() for stored in objects}
    owned: dict[Group, list[Group]] = {group: [] for group in groups}
    for group, objects in groups.items():
        for owner in {group_of.get(uid) for stored in objects for uid in stored.field(OWNER)}:
            if owner is not None:
                owned[owner].append(group)
    order: list[Group] = []

    def place(group: Group) -> None:
        if group in owned:
            for each in owned.pop(group):
                place(each)
            order.append(group)

    for group in groups:
        place(group)
    return order
