"""What would turn a miss into a hit."""

from collections.abc import Iterable, Mapping
from typing import Any

from cachesvc.kube import Resource
from cachesvc.kube.reasons import UNCOVERED, Reason

_ADVICE = {
    Reason.NOT_SYNCED: "it came before the first sync; start the controller once /readyz answers 200",
    Reason.MISSING: "install the resource, or name a version that is served",
    Reason.FORBIDDEN: "grant the roles that `cachesvc rbac` prints",
    Reason.OVERSIZED: "it does not fit: narrow its entry, set metadataOnly, or raise maxMemory; then reload",
    Reason.NOT_FOUND: "if a stale 404 does no harm, set on an entry without selectors: notFound: trust",
    Reason.FENCE: "the watch was far behind a write; check the apiserver's load",
    Reason.TOO_STALE: "raise the client's max-age above 60, or for outages set: maxStaleness: never",
    Reason.VERSION_AHEAD: "no event has brought the version asked for; drop resourceVersion",
    Reason.VERSION_TOO_OLD: "it resumed from before the history, and hits again after its next list",
    Reason.OTHER_IDENTITY: "remove the client's token or impersonation; `cachesvc kubeconfig` has neither",
    Reason.FORMAT: "only JSON is cached, not Tables or protobuf; with kubectl, add -o json",
}
TRUST_CAVEAT = "notFound: trust is for Helm alone: remove it if a controller shares the sidecar"


def trusts_absence(entries: Iterable[str]) -> bool:
    """Each is a suggested entry, as one line of YAML."""
    return any(entry.endswith("notFound: trust}") for entry in entries)


def advice_for(miss: Mapping[str, Any], suggested: Mapping[str, Any] | None, lag: float) -> str:
    """`miss` is from /cachesvc/v1/misses, and `suggested` its resource's item in /cachesvc/v1/suggestion."""
    if miss["reason"] == Reason.TOO_STALE and lag >= 1:
        return f"its events arrive {lag:.0f}s late, which max-age counts; check the apiserver's load"
    if miss["reason"] not in UNCOVERED:
        return _ADVICE.get(Reason(miss["reason"]), "")
    resource = Resource(miss["group"], miss["version"], miss["resource"])
    if suggested is None:
        return "`cachesvc suggest` prints a config for it, or says why it cannot"
    cures = [f"no entry can cure {each}" for each in suggested["leftOut"]]
    if entries := suggested["entries"]:
        if trusts_absence(entries):
            cures.append(TRUST_CAVEAT)
        caveat = "if the sidecar may hold these Secrets, " if resource.group_resource == "secrets" else ""
        lines = f"- {entries[0]}" if len(entries) == 1 else f"[{', '.join(entries)}]"
        cures.append(f"{caveat}add under resources: {lines}")
    return "; ".join(cures)
