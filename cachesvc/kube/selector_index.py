"""Finds, among thousands of selectors, the few that could match an object or cover another selector."""

from collections import Counter
from collections.abc import Iterable, Iterator

from cachesvc.kube.fields import NAMESPACE
from cachesvc.kube.labels import Operator
from cachesvc.kube.scope import Selectable, Selector

# Something that an object can have: whether it is a label, its key or path, and its value or None for any.
Trait = tuple[bool, str, str | None]

_ANY_OBJECT: Trait = (False, "", None)


def conditions_of(selector: Selector) -> list[tuple[Trait, ...]]:
    """Each object that it matches has one trait out of each. Those that are likely rarer come first."""
    conditions: list[tuple[Trait, ...]] = [
        ((False, t.path, t.value),) for t in selector.fields if not t.negated
    ]
    for key, operator, values in selector.labels:
        if operator is Operator.IN:
            conditions.append(tuple((True, key, value) for value in values))
        elif operator not in (Operator.NOT_IN, Operator.ABSENT):
            conditions.append(((True, key, None),))
    if selector.namespace:
        conditions.append(((False, NAMESPACE, selector.namespace),))
    return conditions or [(_ANY_OBJECT,)]


def traits_of(selector: Selector) -> set[Trait]:
    """All that an object must or may have for it to match."""
    traits = {trait for condition in conditions_of(selector) for trait in condition}
    return traits | {(True, key, None) for is_label, key, _ in traits if is_label} | {_ANY_OBJECT}


class SelectorIndex:
    """Each selector is indexed by one of its conditions: the one that the fewest others had when it came."""

    def __init__(self) -> None:
        self._by_trait: dict[Trait, set[Selector]] = {}
        self._condition_of: dict[Selector, tuple[Trait, ...]] = {}
        self._field_paths: Counter[str] = Counter()

    def add(self, selector: Selector) -> None:
        def crowd(condition: tuple[Trait, ...]) -> int:
            return sum(len(self._by_trait.get(trait, ())) for trait in condition)

        condition = self._condition_of[selector] = min(conditions_of(selector), key=crowd)
        self._field_paths.update(_paths_in(condition))
        for trait in condition:
            self._by_trait.setdefault(trait, set()).add(selector)

    def remove(self, selector: Selector) -> None:
        condition = self._condition_of.pop(selector)
        self._field_paths -= Counter(_paths_in(condition))
        for trait in condition:
            self._by_trait[trait].remove(selector)
            if not self._by_trait[trait]:
                del self._by_trait[trait]

    def may_cover(self, narrower: Selector) -> set[Selector]:
        return self._with_any(traits_of(narrower))

    def may_match(self, item: Selectable) -> Iterable[Selector]:
        # Looking at a few selectors costs less than listing an object's traits.
        return self._condition_of if len(self._condition_of) <= 4 else self._with_any(self._traits_of(item))

    def _with_any(self, traits: Iterable[Trait]) -> set[Selector]:
        return set().union(*filter(None, map(self._by_trait.get, traits)))

    def _traits_of(self, item: Selectable) -> Iterator[Trait]:
        yield _ANY_OBJECT
        for key, value in item.labels.items():
            yield from ((True, key, value), (True, key, None))
        for path in self._field_paths:
            found = item.field(path)
            yield from ((False, path, value) for value in ((found,) if isinstance(found, str) else found))


def _paths_in(condition: tuple[Trait, ...]) -> list[str]:
    return [name for is_label, name, _ in condition if name and not is_label]
