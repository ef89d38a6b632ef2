"""Answers as much of a selector as it can from indexes, since checking an object in Python is slow."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain, repeat
from operator import itemgetter
from typing import Protocol

from cachesvc.kube import Selector
from cachesvc.kube.fields import NAMESPACE, Term
from cachesvc.kube.labels import Operator, Requirement
from cachesvc.store.indexes import Postings, count_in, within

# What checking one object costs, in keys put into a set.
_CHECK = 8
# What visiting one value of an index costs, in checks.
_VISIT = 2
_EVERYTHING = Selector()
_IN, _ABSENT = Operator.IN, Operator.ABSENT
_COUNT = itemgetter(0)

_Condition = Term | Requirement
_Runs = list[Sequence[str]]


class Indexed(Protocol):
    def by_field(self, path: str) -> Mapping[str, Postings] | None:
        """None if it has no such index."""

    def by_label(self, key: str) -> Mapping[str, Postings] | None: ...

    def without_label(self, key: str, most_visits: int) -> Collection[Postings] | None:
        """None if finding them takes more visits."""


def narrow(indexed: Indexed, all_keys: Sequence[str], selector: Selector) -> tuple[Sequence[str], Selector]:
    """Keys in list order, and what is left to check on their objects."""
    namespace, labels, fields, shard = selector
    for term in fields:
        if term.path == NAMESPACE and not term.negated:
            namespace = namespace or term.value
    conditions: list[_Condition] = [*labels, *fields]
    lookups: list[tuple[int, _Condition, _Runs]] = []
    fewest = len(all_keys)
    # Those that name their values are found at once, and bound what the others may cost.
    for condition in sorted(conditions, key=_names_values, reverse=True) if conditions[1:] else conditions:
        if _names_values(condition):
            postings = _named_by(indexed, condition)
        else:
            postings = _accepted_by(indexed, condition, min(fewest, count_in(all_keys, namespace)) // _VISIT)
        if postings is not None:
            runs = list(map(within, postings, repeat(namespace)))
            lookups.append((count := sum(map(len, runs)), condition, runs))
            fewest = min(fewest, count)
    lookups.sort(key=_COUNT)

    keys: Sequence[str] | None = None
    for count, condition, runs in lookups:
        if keys is None:
            keys = runs[0] if len(runs) == 1 else sorted(dict.fromkeys(chain.from_iterable(runs)))
        elif count > _CHECK * len(keys):
            break
        else:
            keys = list(filter(set(chain.from_iterable(runs)).__contains__, keys))
        # An object with several values of a field is found by one, though another rules it out.
        if not (type(condition) is Term and condition.negated):
            conditions.remove(condition)
    if keys is None:
        keys = within(all_keys, namespace)
    if not (conditions or shard):
        return keys, _EVERYTHING
    labels, fields = (
        tuple(filter(conditions.__contains__, labels)),
        tuple(filter(conditions.__contains__, fields)),
    )
    return keys, Selector("", labels, fields, shard)


def _names_values(condition: _Condition) -> bool:
    return condition.operator is _IN if isinstance(condition, Requirement) else not condition.negated


def _named_by(indexed: Indexed, condition: _Condition) -> Collection[Postings] | None:
    if isinstance(condition, Requirement):
        by_value, values = indexed.by_label(condition.key), condition.values
    else:
        by_value, values = indexed.by_field(condition.path), (condition.value,)
    return None if by_value is None else list(filter(None, map(by_value.get, values)))


def _accepted_by(indexed: Indexed, condition: _Condition, most_visits: int) -> Collection[Postings] | None:
    """All the keys that may meet it, or None if checking each object would be quicker."""
    unlabelled: Collection[Postings] | None = ()
    if isinstance(condition, Term):
        by_value = indexed.by_field(condition.path)
    elif (by_value := indexed.by_label(condition.key)) is not None and condition.accepts(None):
        unlabelled = indexed.without_label(condition.key, most_visits)
        if condition.operator is _ABSENT:
            return unlabelled
    if by_value is None or unlabelled is None or len(by_value) > most_visits:
        return None
    return [*unlabelled, *(keys for value, keys in by_value.items() if condition.accepts(value))]
