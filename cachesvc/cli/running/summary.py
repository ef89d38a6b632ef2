"""What `run` says when the command has ended."""

from collections.abc import Iterator, Mapping
from typing import Any

from cachesvc.cli.status_report import resource_of
from cachesvc.kube.request import ABOUT_WATCHED_READS

_MISSES_SHOWN = 3


def summary_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    """`summary` is from /cachesvc/v1/summary."""
    hits, bypasses, writes = summary["hit"], summary["bypass"], summary["writes"]
    misses, watched, asked = summary["items"], summary["watched"], hits + summary["miss"]
    if not (asked or bypasses or writes):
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
    if watched:
        yield f"not counted: {watched} more were forwarded, because {ABOUT_WATCHED_READS}"
    if others := bypasses - watched:
        yield f"not counted, since they are always forwarded: {others} such as discovery, Tables and Leases"
    if writes and not summary["allowWrites"]:
        count = "1 write was refused:" if writes == 1 else f"{writes} writes were refused, the first being"
        yield f"{count} {summary['firstWrite']}; pass --allow-writes"


def _name_of(miss: Mapping[str, Any]) -> str:
    """A resource is counted as `other` until a read of it has succeeded."""
    return "of other resources" if miss["version"] == "other" else str(resource_of(miss))
