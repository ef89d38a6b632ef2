"""Gathers what `cachesvc status` shows, with a cure for each miss. The result is its `-o json`."""

from collections import Counter
from collections.abc import Iterator, Mapping

from cachesvc.cli.remote import Item, NoAnswerError, ask_json
from cachesvc.kube import Resource
from cachesvc.kube.reasons import UNCOVERED, Reason
from cachesvc.kube.request import ABOUT_UNCHANGED_WRITES, ABOUT_WATCHED_READS

RESULTS = ("hit", "miss", "bypass")
_REQUEST_COUNTS = ("clientRequests", "upstreamRequests", "upstreamRequestsByPurpose", "unchangedWrites")

# What would turn a miss into a hit. No cure may make an answer less true without saying so.
_ADVICE = {
    Reason.NOT_SYNCED: "it came before the first sync; /readyz says what is still loading",
    Reason.MISSING: "install the resource, or name a version that is served",
    Reason.FORBIDDEN: "grant the roles that `cachesvc rbac` prints",
    Reason.OVERSIZED: "it does not fit: narrow its entry, set metadataOnly, or raise maxMemory; then reload",
    Reason.NOT_FOUND: "nothing to fix: only the apiserver can say that an object does not exist",
    Reason.FENCE: "the watch was far behind a write; check the apiserver's load",
    Reason.TOO_STALE: "the apiserver was out of reach, or max-age is under the minute between bookmarks",
    Reason.VERSION_AHEAD: "no event had yet brought the version that it asked for",
    Reason.VERSION_TOO_OLD: "it resumed from before the history, and hits again after its next list",
    Reason.OTHER_IDENTITY: "only the apiserver can authorize another token, or impersonation",
    Reason.FORMAT: "only JSON is cached, not Tables or protobuf; with kubectl, add -o json",
}


def gather(url: str) -> Item:
    names = ("informers", "selectors", "misses", "reads", "queues")
    informers, selectors, misses, recent, queues = (ask_json(url, name) for name in names)
    recent_by_resource = {resource_of(each): each for each in recent["items"]}
    reads = sum(recent[result] for result in RESULTS)
    views = {each["merged"]["id"]: each["merged"] for each in selectors["items"] if each["merged"]}
    is_curable = any(each["reason"] in UNCOVERED for each in [*misses["items"], *misses["byResource"]])
    suggested = _suggested(url) if is_curable else {}
    # Last, so that it counts the suggestion's requests.
    summary = ask_json(url, "summary")
    by_resource = {resource_of(each): each for each in summary["byResource"]}

    def lately(item: Item) -> Item:
        """The ratio leaves out live reads, so it can be 100% while most reads are forwarded."""
        counts = recent_by_resource.get(resource_of(item), Counter())
        return {"recentHitRatio": _hit_ratio(counts), "recentForwarded": counts["forwarded"]}

    def with_cure(miss: Item) -> Item:
        resource = resource_of(miss)
        lags = (each["lagSeconds"] for each in informers["items"] if resource_of(each) == resource)
        return miss | {"cure": advice_for(miss, suggested.get(resource), max(lags, default=0))}

    return {
        **{key: summary[key] for key in _REQUEST_COUNTS},
        "informers": [
            each | {"hitRatio": _hit_ratio(by_resource.get(resource_of(each), Counter()))} | lately(each)
            for each in informers["items"]
        ],
        "selectors": [each | lately(each) for each in selectors["items"]],
        "reads": {result: summary[result] for result in RESULTS} | {"hitRatio": _hit_ratio(summary)},
        "recentReads": {key: recent[key] for key in ("windowSeconds", *RESULTS, "forwarded")}
        | {"hitRatio": _hit_ratio(recent), "forwardedRatio": recent["forwarded"] / reads if reads else None},
        "misses": list(map(with_cure, misses["items"])),
        "missesByResource": list(map(with_cure, misses["byResource"])),
        "memory": summary["memory"] | _memory_of([*informers["items"], *views.values()]),
        "forwardedWatches": summary["forwardedWatches"],
        "queues": queues["items"],
    }


def describe_requests(counts: Item) -> Iterator[str]:
    """`counts` is the report, or /cachesvc/v1/summary."""
    sent, got = counts["clientRequests"], counts["upstreamRequests"]
    purposes = ", ".join(f"{count} {name}" for name, count in counts["upstreamRequestsByPurpose"].items())
    line = f"clients sent {sent} request{'s' * (sent != 1)}, and the apiserver got {got}"
    yield f"{line} ({purposes})" if purposes else line
    if unchanged := counts["unchangedWrites"]:
        yield f"{unchanged} of them changed nothing: {ABOUT_UNCHANGED_WRITES}"


def resource_of(item: Item) -> Resource:
    return Resource(item["group"], item["version"], item["resource"])


def _suggested(url: str) -> dict[Resource, Item]:
    """It needs the apiserver, and `status` is most wanted while that is down."""
    try:
        return {resource_of(each): each for each in ask_json(url, "suggestion")["items"]}
    except NoAnswerError:
        return {}


def _memory_of(sources: list[Item]) -> Item:
    return {
        "storeBytes": sum(each.get("bytes", 0) for each in sources),
        "historyBytes": sum(each["historyBytes"] for each in sources),
        "snapshotBytes": sum(each["snapshotBytes"] for each in sources),
    }


def _hit_ratio(counts: Mapping[str, int]) -> float | None:
    return counts["hit"] / asked if (asked := counts["hit"] + counts["miss"]) else None


def advice_for(miss: Item, suggested: Item | None, lag: float) -> str:
    """`miss` is from /cachesvc/v1/misses, and `suggested` its resource's item in /cachesvc/v1/suggestion."""
    if miss["watched"] and miss["reason"] == Reason.LIVE:
        return ABOUT_WATCHED_READS
    if miss["reason"] == Reason.TOO_STALE and lag >= 1:
        return f"its events arrive {lag:.0f}s late, which max-age counts; check the apiserver's load"
    if miss["reason"] not in UNCOVERED:
        return _ADVICE.get(Reason(miss["reason"]), "")
    if suggested is None:
        return "`cachesvc suggest` prints a config for it, or says why it cannot"
    cures = [f"no entry can cure {each}" for each in suggested["leftOut"]]
    if entries := suggested["entries"]:
        caveat = (
            "if the sidecar may hold these Secrets, " if resource_of(miss).group_resource == "secrets" else ""
        )
        lines = f"- {entries[0]}" if len(entries) == 1 else f"[{', '.join(entries)}]"
        cures.append(f"{caveat}add under resources: {lines}")
    if miss["watched"]:
        cures.append(f"an entry is not enough: {ABOUT_WATCHED_READS}")
    return "; ".join(cures)
