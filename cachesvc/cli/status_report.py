"""Gathers what `cachesvc status` shows. The result is its `-o json`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from cachesvc.cli.advice import advice_for
from cachesvc.cli.remote import NoAnswerError, ask_json, ask_suggestion, ask_text
from cachesvc.kube import Resource
from cachesvc.kube.reasons import UNCOVERED

Item = dict[str, Any]

RESULTS = ("hit", "miss", "bypass")
_SUGGESTION_TIMEOUT = 10.0


def gather(url: str) -> Item:
    names = ("informers", "selectors", "misses", "reads", "queues")
    informers, selectors, misses, recent, queues = (ask_json(url, f"/cachesvc/v1/{name}") for name in names)
    try:
        families = text_string_to_metric_families(ask_text(url, "/metrics"))
        samples = [sample for family in families for sample in family.samples]
    except ValueError:
        raise NoAnswerError(f"what answers at {url} is not a sidecar") from None
    total: Counter[str] = Counter()
    by_resource: dict[Resource, Counter[str]] = {}
    for sample in (each for each in samples if each.name == "cachesvc_reads_total"):
        for counts in (total, by_resource.setdefault(resource_of(sample.labels), Counter())):
            counts[sample.labels["result"]] += int(sample.value)
    recent_by_resource = {resource_of(each): each for each in recent["items"]}
    reads = sum(recent[result] for result in RESULTS)
    views = {each["merged"]["id"]: each["merged"] for each in selectors["items"] if each["merged"]}
    is_curable = any(each["reason"] in UNCOVERED for each in [*misses["items"], *misses["byResource"]])
    suggested = _suggested(url) if is_curable else {}

    def lately(item: Item) -> Item:
        """The ratio leaves out live reads, so it can be 100% while most reads are forwarded."""
        counts = recent_by_resource.get(resource_of(item), Counter())
        return {"recentHitRatio": _hit_ratio(counts), "recentForwarded": counts["forwarded"]}

    def with_cure(miss: Item) -> Item:
        resource = resource_of(miss)
        lags = (each["lagSeconds"] for each in informers["items"] if resource_of(each) == resource)
        return miss | {"cure": advice_for(miss, suggested.get(resource), max(lags, default=0))}

    return {
        "informers": [
            each | {"hitRatio": _hit_ratio(by_resource.get(resource_of(each), Counter()))} | lately(each)
            for each in informers["items"]
        ],
        "selectors": [each | lately(each) for each in selectors["items"]],
        "reads": {result: total[result] for result in RESULTS} | {"hitRatio": _hit_ratio(total)},
        "recentReads": {key: recent[key] for key in ("windowSeconds", *RESULTS, "forwarded")}
        | {"hitRatio": _hit_ratio(recent), "forwardedRatio": recent["forwarded"] / reads if reads else None},
        "misses": list(map(with_cure, misses["items"])),
        "missesByResource": list(map(with_cure, misses["byResource"])),
        "memory": _memory([*informers["items"], *views.values()], samples),
        "forwardedWatches": _sum(samples, "cachesvc_forwarded_watches"),
        "queues": queues["items"],
    }


def resource_of(item: Mapping[str, Any]) -> Resource:
    return Resource(item["group"], item["version"], item["resource"])


def _suggested(url: str) -> dict[Resource, Item]:
    """It needs the apiserver, and `status` is most wanted while that is down."""
    try:
        return {resource_of(each): each for each in ask_suggestion(url, _SUGGESTION_TIMEOUT)["items"]}
    except NoAnswerError:
        return {}


def _memory(sources: list[Item], samples: list[Sample]) -> Item:
    return {
        "processBytes": _sum(samples, "process_resident_memory_bytes") or None,
        "limitBytes": _sum(samples, "cachesvc_memory_limit_bytes") or None,
        "storeBytes": sum(each.get("bytes", 0) for each in sources),
        "historyBytes": sum(each["historyBytes"] for each in sources),
        "snapshotBytes": sum(each["snapshotBytes"] for each in sources),
        "clientBytes": _sum(samples, "cachesvc_client_bytes"),
    }


def _sum(samples: list[Sample], name: str) -> int:
    return int(sum(each.value for each in samples if each.name == name))


def _hit_ratio(counts: Mapping[str, int]) -> float | None:
    return counts["hit"] / asked if (asked := counts["hit"] + counts["miss"]) else None
