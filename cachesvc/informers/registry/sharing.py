"""Which scopes need a watch of their own. No I/O, and no change looks at scopes that it cannot affect."""

import itertools
from collections.abc import Iterator

from cachesvc.kube import Resource, Scope, Selector
from cachesvc.kube.selector_index import SelectorIndex, Trait, conditions_of, traits_of


class _Scopes:
    """The requested scopes of one resource."""

    def __init__(self) -> None:
        self.by_selector: dict[Selector, set[Scope]] = {}
        self.index = SelectorIndex()
        self.by_trait: dict[Trait, set[Scope]] = {}


class Sharing:
    def __init__(self) -> None:
        # A refused informer serves no other scope.
        self.refused: set[Scope] = set()
        self._age: dict[Scope, int] = {}
        self._ages = itertools.count()
        self._scopes: dict[Resource, _Scopes] = {}

    def add(self, scope: Scope) -> None:
        self._age[scope] = next(self._ages)
        scopes = self._scopes[scope.resource] = self._scopes.get(scope.resource) or _Scopes()
        if scope.selector not in scopes.by_selector:
            scopes.index.add(scope.selector)
        scopes.by_selector.setdefault(scope.selector, set()).add(scope)
        for trait in traits_of(scope.selector):
            scopes.by_trait.setdefault(trait, set()).add(scope)

    def remove(self, scope: Scope) -> None:
        del self._age[scope]
        scopes = self._scopes[scope.resource]
        for trait in traits_of(scope.selector):
            scopes.by_trait[trait].remove(scope)
            if not scopes.by_trait[trait]:
                del scopes.by_trait[trait]
        scopes.by_selector[scope.selector].remove(scope)
        if not scopes.by_selector[scope.selector]:
            del scopes.by_selector[scope.selector]
            scopes.index.remove(scope.selector)
        if not scopes.by_selector:
            del self._scopes[scope.resource]

    def note_refused(self, scope: Scope, is_refused: bool) -> None:
        (self.refused.add if is_refused else self.refused.discard)(scope)

    def provider_of(self, scope: Scope) -> Scope | None:
        """The requested scope whose watch should serve this one. None only if it is not requested itself."""
        if scope in self._age and self._needs_watch(scope):
            return scope
        watching = filter(self._needs_watch, self._covering(scope))
        return min(watching, key=self._age.__getitem__, default=scope if scope in self._age else None)

    def may_be_covered_by(self, wider: Scope) -> set[Scope]:
        """The scopes whose provider may change when `wider` comes, goes or is refused."""
        by_trait = self._scopes[wider.resource].by_trait if wider.resource in self._scopes else {}
        choices = ([by_trait.get(trait, set()) for trait in each] for each in conditions_of(wider.selector))
        return set().union(*min(choices, key=lambda sets: sum(map(len, sets))))

    def _needs_watch(self, scope: Scope) -> bool:
        """Of two that cover each other, the older keeps its watch."""
        return not any(
            scope in self.refused or self._age[other] < self._age[scope] or not scope.covers(other)
            for other in self._covering(scope)
        )

    def _covering(self, scope: Scope) -> Iterator[Scope]:
        if scopes := self._scopes.get(scope.resource):
            for selector in scopes.index.may_cover(scope.selector):
                for other in scopes.by_selector[selector]:
                    if other != scope and other not in self.refused and other.covers(scope):
                        yield other
