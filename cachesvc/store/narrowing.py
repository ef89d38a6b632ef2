"""Answers as much of a selector as it can from indexes, since checking an object in Python is slow."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import Protocol

from cachesvc.kube import Selector
from cachesvc.kube.fields import NAMESPACE, Term
from cachesvc.kube.labels import Operator, Requirement
from cachesvc.store.indexes import Postings, count_in, keys_of, within

# What checking one object costs, in keys put into a set.
_CHECK = 8
# What visiting one value of an index costs, in checks.
_VISIT = 2
_EVERYTHING = Selector()
_IN = Operator.IN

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
    namespace = selector.namespace
    for term in selector.fields:
        if term.path == NAMESPACE and not term.negated:
            namespace = namespace or term.value
    conditions: list[_Condition] = [*selector.labels, *selector.fields]
    fewest = count_in(all_keys, namespace)
    lookups: list[tuple[int, _Condition, _Runs]] = []
    # Those that name their values are found at once, and bound what the others may cost.
    for condition in sorted(conditions, key=_names_values, reverse=True) if conditions[1:] else conditions:
        if (postings := _postings_for(indexed, condition, fewest // _VISIT)) is not None:
            runs = list(map(keys_of, postings))
            count = sum([count_in(run, namespace) for run in runs])
            lookups.append((count, condition, runs))
            fewest = min(fewest, count)
    lookups.sort(key=lambda lookup: lookup[0])

    keys: Sequence[str] | None = None
    for count, condition, runs in lookups:
        if keys is not None and count > _CHECK * len(keys):
            break
        found = [within(run, namespace) for run in runs]
        if keys is not None:
            keys = list(filter(set(chain.from_iterable(found)).__contains__, keys))
        else:
            keys = found[0] if len(found) == 1 else sorted(dict.fromkeys(chain.from_iterable(found)))
        # An object with several values of a field is found by one, though another rules it out.
        if not (isinstance(condition, Term) and condition.negated):
            conditions.remove(condition)
    if keys is None:
        keys = within(all_keys, namespace)
    if not (conditions or selector.shard):
        return keys, _EVERYTHING
    labels = tuple([each for each in conditions if isinstance(each, Requirement)])
    fields = tuple([each for each in conditions if isinstance(each, Term)])
    return keys, Selector("", labels, fields, selector.shard)


def _names_values(condition: _Condition) -> bool:
    return not condition.negated if isinstance(condition, Term) else condition.operator is _IN


def _postings_for(indexed: Indexed, condition: _Condition, most_visits: int) -> list[Postings] | None:
    """All the keys that may meet it, or None if checking each object would be quicker."""
    if isinstance(condition, Term):
        by_value, named = indexed.by_field(condition.path), (condition.value,)
    else:
        by_value, named = indexed.by_label(condition.key), condition.values  # type: ignore[assignment]
    if by_value is None:
        return None
    if _names_values(condition):
        return [by_value[value] for value in named if value in by_value]
    postings: list[Postings] = []
    if isinstance(condition, Requirement) and condition.accepts(None):
        if (unlabelled := indexed.without_label(condition.key, most_visits)) is None:
            return None
        postings += unlabelled
        if condition.operator is Operator.ABSENT:
            return postings
    if len(by_value) > most_visits:
        return None
    return postings + [keys for value, keys in by_value.items() if condition.accepts(value)]
