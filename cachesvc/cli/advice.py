"""What would turn a miss into a hit. No cure may make an answer less true without saying so."""

from collections.abc import Mapping
from typing import Any

from cachesvc.kube import Resource
from cachesvc.kube.reasons import UNCOVERED, Reason
from cachesvc.kube.request import ABOUT_WATCHED_READS

_ADVICE = {
    Reason.NOT_SYNCED: "it came before the first sync; start the controller once /readyz answers 200",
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


def advice_for(miss: Mapping[str, Any], suggested: Mapping[str, Any] | None, lag: float) -> str:
    """`miss` is from /cachesvc/v1/misses, and `suggested` its resource's item in /cachesvc/v1/suggestion."""
    if miss["watched"] and miss["reason"] == Reason.LIVE:
        return ABOUT_WATCHED_READS
    if miss["reason"] == Reason.TOO_STALE and lag >= 1:
        return f"its events arrive {lag:.0f}s late, which max-age counts; check the apiserver's load"
    if miss["reason"] not in UNCOVERED:
        return _ADVICE.get(Reason(miss["reason"]), "")
    resource = Resource(miss["group"], miss["version"], miss["resource"])
    if suggested is None:
        return "`cachesvc suggest` prints a config for it, or says why it cannot"
    cures = [f"no entry can cure {each}" for each in suggested["leftOut"]]
    if entries := suggested["entries"]:
        caveat = "if the sidecar may hold these Secrets, " if resource.group_resource == "secrets" else ""
        lines = f"- {entries[0]}" if len(entries) == 1 else f"[{', '.join(entries)}]"
        cures.append(f"{caveat}add under resources: {lines}")
    if miss["watched"]:
        cures.append(f"an entry is not enough: {ABOUT_WATCHED_READS}")
    return "; ".join(cures)
