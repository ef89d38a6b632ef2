"""The sidecar's CPU and memory. They take the shape of the pod's own, so that its QoS class stays."""

import functools
import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from cachesvc.config.errors import ConfigError
from cachesvc.inject.pod import Pod
from cachesvc.inject.values import Fields, fields_at, made_at, text_at

_MILLI, _MIB = Fraction(1, 1000), Fraction(1 << 20)
_SUFFIXES = {suffix: Fraction(1000) ** power for power, suffix in enumerate((*"num", "", *"kMGTPE"), -3)}
_SUFFIXES |= {f"{letter}i": Fraction(1024**power) for power, letter in enumerate("KMGTPE", 1)}
_QUANTITY = re.compile(
    rf"\+?([0-9]{{0,30}}\.?[0-9]{{0,30}}(?:[eE][-+]?[0-9]{{1,2}})?)({'|'.join(_SUFFIXES)})"
)

_MEMORY_LIMIT, _LEAST_MEMORY_SHARE = 256 * _MIB, Fraction(112, 256)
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


def allot(pod: Pod, choices: Mapping[str, Fraction], max_memory: int | None) -> Fields:
    """The sidecar's `resources`. It raises the pod's own by as much, and notes both in its annotations."""
    for resource, amount in choices.items():
        pod.annotate(_CHOSEN.format(resource), _text(resource, amount))
    cpu, memory = _chosen(pod, "cpu"), _chosen(pod, "memory")
    if max_memory and memory and max_memory > memory:
        raise ConfigError("the sidecar's memory is less than maxMemory; raise --memory, or lower that")
    amounts = {
        "cpu": _cpu(pod, cpu),
        "memory": _Amounts(memory, memory) if memory else _memory(pod, max_memory),
    }
    for resource, own in amounts.items():
        _raise_pods_own(pod, resource, own.request)
    sections: Fields = {}
    for at, section in enumerate(("requests", "limits")):
        for resource, own in amounts.items():
            if own[at] or (not any(own) and _needs_a_zero(pod, section, resource)):
                sections.setdefault(section, {})[resource] = _text(resource, own[at])
    return sections


def _needs_a_zero(pod: Pod, section: str, resource: str) -> bool:
    """A quota makes every container state an amount, and takes 0 for one."""
    stated = (_stated(each, section, resource) for each in pod.running_containers)
    return all(stated) and not any(_amounts(pod.spec, resource))


def _chosen(pod: Pod, resource: str) -> Fraction | None:
    key = _CHOSEN.format(resource)
    return parse_choice(resource, text_at(pod.annotations, key), key) if key in pod.annotations else None


def _cpu(pod: Pod, chosen: Fraction | None) -> _Amounts:
    """No limit unless the pod needs one, since each read would wait out the throttling."""
    others = [_amounts(each, "cpu") for each in pod.running_containers]
    requests, limits = zip(*others, strict=True)
    is_pooled = any(_amounts(pod.spec, "cpu"))
    if chosen:
        return _Amounts(chosen, chosen) if all(limits) or is_pooled else _Amounts(chosen)
    # It shares the pod's own. Or a LimitRange fills in the sidecar's as it does the other's.
    if is_pooled or not (all(limits) or all(requests)):
        return _Amounts()
    # Within the others' range where that is sensible, and so within a LimitRange's.
    request = min(max(min(requests), _LEAST_CPU_REQUEST), _MOST_CPU_REQUEST)
    if not all(limits):
        return _Amounts(request)
    limit = min(max(*limits, _LEAST_CPU_LIMIT), _MOST_CPU_LIMIT)
    return _Amounts(max(request, limit * _least_share(others)), limit)


def _memory(pod: Pod, max_memory: int | None) -> _Amounts:
    others = [_amounts(each, "memory") for each in pod.running_containers]
    everyone = (*pod.all_containers, pod.spec)
    if not any(any(_amounts(each, resource)) for each in everyone for resource in ("cpu", "memory")):
        return _Amounts()  # BestEffort.
    # The same headroom as `auto` leaves.
    limit = _in_whole_mib(Fraction(max_memory * 10, 9)) if max_memory else _MEMORY_LIMIT
    share = 1 if any(_amounts(pod.spec, "memory")) else _least_share(others)
    return _Amounts(_in_whole_mib(limit * max(share, _LEAST_MEMORY_SHARE)), limit)


def _in_whole_mib(amount: Fraction) -> Fraction:
    return math.ceil(amount / _MIB) * _MIB


def _least_share(others: list[_Amounts]) -> Fraction:
    """Of its limit that a container requests. It is 1 in a Guaranteed pod, and a LimitRange may bound it."""
    shares = (each.request / each.limit if each.limit else Fraction(0) for each in others if any(each))
    return min(shares, default=Fraction(1))


def _raise_pods_own(pod: Pod, resource: str, amount: Fraction) -> None:
    key = _RAISED.format(resource)
    earlier = _quantity(text_at(pod.annotations, key) or "0", key)
    pod.annotations.pop(key, None)
    if not any(pods := _amounts(pod.spec, resource)):
        return
    if amount:
        pod.annotate(key, _text(resource, amount))
    if amount == earlier:
        return
    # A missing request defaults to the containers' sum, or to the limit if they have none.
    is_summed = any(_amounts(each, resource).request for each in pod.all_containers)
    for section, value in zip(("requests", "limits"), pods, strict=True):
        if _stated(pod.spec, section, resource) or (value and not is_summed):
            made_at(pod.spec, "resources", section)[resource] = _text(resource, value - earlier + amount)


def _stated(owner: Fields, section: str, resource: str) -> str:
    return text_at(fields_at(owner, "resources", section), resource)


def _amounts(owner: Fields, resource: str) -> _Amounts:
    request, limit = _stated(owner, "requests", resource), _stated(owner, "limits", resource)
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
