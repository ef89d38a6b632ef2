"""What `run` says when the command has ended."""

from collections.abc import Iterator, Mapping
from typing import Any

from cachesvc.cli.status_report import resource_of
from cachesvc.kube.reasons import UNCOVERED

_MISSES_SHOWN = 3


def summary_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    """`summary` is from /cachesvc/v1/summary."""
    hits, bypasses, writes = summary["hit"], summary["bypass"], summary["writes"]
    # A standby reads its Lease by the clock, and no config should make that a hit.
    misses = [each for each in summary["items"] if not _is_uncached_lease(each)]
    missed = sum(each["count"] for each in misses)
    asked, leases = hits + missed, summary["miss"] - missed
    if not (asked or leases or bypasses or writes):
        # A queue's worker needs to make none.
        if not summary["queues"]:
            yield "no request arrived; if the command ignores KUBECONFIG, pass --kubeconfig '$(KUBECONFIG)'"
        return
    if asked:
        yield f"{hits} of {asked} reads were hits ({hits / asked:.1%})"
    else:
        yield "no read could be cached" + ("" if writes else "; with kubectl get, add -o json")
    if misses:
        top = [f"{it['count']} {_name_of(it)} ({it['reason']})" for it in misses[:_MISSES_SHOWN]]
        rest = sum(each["count"] for each in misses[_MISSES_SHOWN:])
        yield f"misses: {', '.join(top)}" + (f", and {rest} more" if rest else "")
    uncounted = {"of Leases": leases, "such as discovery, Tables and live reads": bypasses}
    if kinds := [f"{count} {kind}" for kind, count in uncounted.items() if count]:
        yield f"not counted, since they are always forwarded: {', and '.join(kinds)}"
    if writes and not summary["allowWrites"]:
        count = "1 write was refused:" if writes == 1 else f"{writes} writes were refused, the first being"
        yield f"{count} {summary['firstWrite']}; pass --allow-writes"


def _is_uncached_lease(miss: Mapping[str, Any]) -> bool:
    return resource_of(miss).group_resource == "leases.coordination.k8s.io" and miss["reason"] in UNCOVERED


def _name_of(miss: Mapping[str, Any]) -> str:
    """A resource is counted as `other` until a read of it has succeeded."""
    return "of other resources" if miss["version"] == "other" else str(resource_of(miss))
