"""The sidecar's CPU and memory. They take the shape of the pod's own, so that its QoS class stays."""

import functools
import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from cachesvc.config.errors import ConfigError
from cachesvc.inject.values import Fields, fields_at, items_at, made_at, text_at, value_of

_MILLI, _MIB = Fraction(1, 1000), Fraction(1 << 20)
_SUFFIXES = {suffix: Fraction(1000) ** power for power, suffix in enumerate((*"num", "", *"kMGTPE"), -3)}
_SUFFIXES |= {f"{letter}i": Fraction(1024**power) for power, letter in enumerate("KMGTPE", 1)}
_QUANTITY = re.compile(
    rf"\+?([0-9]{{0,30}}\.?[0-9]{{0,30}}(?:[eE][-+]?[0-9]{{1,2}})?)({'|'.join(_SUFFIXES)})"
)

_MEMORY_REQUEST, _MEMORY_LIMIT = 112 * _MIB, 256 * _MIB
# A Guaranteed pod would get a core of its own for a whole number.
_LEAST_CPU_LIMIT, _MOST_CPU_LIMIT = 100 * _MILLI, 500 * _MILLI
_LEAST_CPU_REQUEST, _MOST_CPU_REQUEST = 50 * _MILLI, 100 * _MILLI
# The process takes this much before it caches anything.
_LEAST_MEMORY = 64 * _MIB

# Annotations of the pod, for a later run: what the user chose, and what was added to the pod's own resources.
_CHOSEN, _RAISED = "cachesvc/{}", "cachesvc/raised-{}"


class _Amounts(NamedTuple):
    """Zero for what is not set."""

    request: Fraction = Fraction(0)
    limit: Fraction = Fraction(0)


def parse_choice(resource: str, text: str, origin: str) -> Fraction:
    amount = _quantity(text, origin)
    least, example = (_MILLI, "200m") if resource == "cpu" else (_LEAST_MEMORY, "512Mi")
    if amount < least:
        raise ConfigError(f"{origin}: {text} is less than {_text(resource, least)}; write it like {example}")
    return amount


def allot(template: Fields, choices: Mapping[str, Fraction], max_memory: int | None) -> Mapping[str, object]:
    """The sidecar's `resources`. It raises the pod's own by as much, and notes both in `template`."""
    spec = fields_at(template, "spec")
    chosen = _remembered(template, choices)
    if max_memory and max_memory > chosen.get("memory", max_memory):
        raise ConfigError("the sidecar's memory is less than maxMemory; raise --memory, or lower that")
    amounts = {
        "cpu": _cpu(spec, chosen.get("cpu")),
        "memory": _memory(spec, chosen.get("memory"), max_memory),
    }
    for resource, own in amounts.items():
        _raise_pods_own(template, resource, own.request)
    sections: dict[str, dict[str, str]] = {}
    for at, section in enumerate(("requests", "limits")):
        for resource, own in amounts.items():
            if own[at] or (not any(own) and _needs_a_zero(spec, section, resource)):
                sections.setdefault(section, {})[resource] = _text(resource, own[at])
    return sections


def _needs_a_zero(spec: Fields, section: str, resource: str) -> bool:
    """A quota makes every container state an amount, and takes 0 for one."""
    stated = (text_at(fields_at(each, "resources", section), resource) for each in _running_containers(spec))
    return all(stated) and not any(_amounts(spec, resource))


def _remembered(template: Fields, choices: Mapping[str, Fraction]) -> dict[str, Fraction]:
    for resource, amount in choices.items():
        made_at(template, "metadata", "annotations")[_CHOSEN.format(resource)] = value_of(
            _text(resource, amount)
        )
    annotations = fields_at(template, "metadata", "annotations")
    keys = {resource: _CHOSEN.format(resource) for resource in ("cpu", "memory")}
    return {
        it: parse_choice(it, text_at(annotations, key), key) for it, key in keys.items() if key in annotations
    }


def _cpu(spec: Fields, chosen: Fraction | None) -> _Amounts:
    """No limit unless the pod needs one, since each read would wait out the throttling."""
    others = _of_running_containers(spec, "cpu")
    is_limited = all(each.limit for each in others)
    is_pooled = any(_amounts(spec, "cpu"))
    if chosen:
        return _Amounts(chosen, chosen if is_limited or is_pooled else Fraction(0))
    # It shares the pod's own. Or a LimitRange fills in the sidecar's as it does the other's.
    if is_pooled or not (is_limited or all(each.request for each in others)):
        return _Amounts()
    # Within the others' range where that is sensible, and so within a LimitRange's.
    request = min(max(min(each.request for each in others), _LEAST_CPU_REQUEST), _MOST_CPU_REQUEST)
    if not is_limited:
        return _Amounts(request)
    limit = min(max(*(each.limit for each in others), _LEAST_CPU_LIMIT), _MOST_CPU_LIMIT)
    return _Amounts(max(request, limit * _least_share(others)), limit)


def _memory(spec: Fields, chosen: Fraction | None, max_memory: int | None) -> _Amounts:
    if chosen:
        return _Amounts(chosen, chosen)
    everyone = (spec, *items_at(spec, "containers"), *items_at(spec, "initContainers"))
    if not any(any(_amounts(each, resource)) for each in everyone for resource in ("cpu", "memory")):
        return _Amounts()  # BestEffort.
    # The same headroom as `auto` leaves.
    limit = math.ceil(Fraction(max_memory * 10, 9) / _MIB) * _MIB if max_memory else _MEMORY_LIMIT
    share = 1 if any(_amounts(spec, "memory")) else _least_share(_of_running_containers(spec, "memory"))
    return _Amounts(math.ceil(limit * max(share, _MEMORY_REQUEST / _MEMORY_LIMIT) / _MIB) * _MIB, limit)


def _least_share(others: list[_Amounts]) -> Fraction:
    """Of its limit that a container requests. It is 1 in a Guaranteed pod, and a LimitRange may bound it."""
    shares = (each.request / each.limit if each.limit else Fraction(0) for each in others if any(each))
    return min(shares, default=Fraction(1))


def _raise_pods_own(template: Fields, resource: str, amount: Fraction) -> None:
    spec, key = fields_at(template, "spec"), _RAISED.format(resource)
    earlier = _quantity(text_at(fields_at(template, "metadata", "annotations"), key) or "0", key)
    fields_at(template, "metadata", "annotations").pop(key, None)
    if not any(pods := _amounts(spec, resource)):
        return
    if amount:
        made_at(template, "metadata", "annotations")[key] = value_of(_text(resource, amount))
    if amount == earlier:
        return
    # A missing request defaults to the containers' sum, or to the limit if they have none.
    containers = (*items_at(spec, "containers"), *items_at(spec, "initContainers"))
    is_summed = any(_amounts(each, resource).request for each in containers)
    for section, value in zip(("requests", "limits"), pods, strict=True):
        if text_at(fields_at(spec, "resources", section), resource) or (value and not is_summed):
            made_at(spec, "resources", section)[resource] = value_of(
                _text(resource, value - earlier + amount)
            )


def _running_containers(spec: Fields) -> list[Fields]:
    sidecars = (
        each for each in items_at(spec, "initContainers") if text_at(each, "restartPolicy") == "Always"
    )
    return [*items_at(spec, "containers"), *sidecars]


def _of_running_containers(spec: Fields, resource: str) -> list[_Amounts]:
    return [_amounts(each, resource) for each in _running_containers(spec)]


def _amounts(owner: Fields, resource: str) -> _Amounts:
    request, limit = (text_at(fields_at(owner, "resources", it), resource) for it in ("requests", "limits"))
    return _Amounts(_quantity(request or limit or "0", resource), _quantity(limit or "0", resource))


@functools.lru_cache(maxsize=256)
def _quantity(text: str, origin: str) -> Fraction:
    try:
        # YAML lets a number group its digits.
        if match := _QUANTITY.fullmatch(text.strip().replace("_", "")):
            return Fraction(match[1]) * _SUFFIXES[match[2]]
    except ValueError:
        pass
    raise ConfigError(f"{origin}: {text[:100]!r} is not a quantity; write it like 200m for CPU, or 512Mi")


def _text(resource: str, amount: Fraction) -> str:
    if resource == "cpu":
        return f"{math.ceil(amount / _MILLI)}m"
    return str(math.ceil(amount)) if amount % _MIB else f"{amount // _MIB}Mi"
