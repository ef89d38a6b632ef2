"""`cachesvc status`."""

import json
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from cachesvc.cli.advice import advice_for
from cachesvc.cli.logs import printable
from cachesvc.cli.remote import NoAnswerError, ask
from cachesvc.kube import Resource

_MISSES_SHOWN = 10
_NO_READS = "No read has arrived yet. Give the controller the kubeconfig that `cachesvc kubeconfig` prints."

_Item = dict[str, Any]


def run(args: Namespace) -> int:
    try:
        report = _report(args.url)
    except NoAnswerError as error:
        print(f"cachesvc: {error}. Is it running? Pass --url if it listens elsewhere.", file=sys.stderr)
        return 1
    print(
        json.dumps(report, indent=2) if args.output == "json" else "\n".join(map(printable, _lines(report)))
    )
    return 0


def _report(url: str) -> _Item:
    def fetch(path: str) -> str:
        code, body = ask(url, path)
        if code != 200:
            raise NoAnswerError(f"{url} answers {code} for {path}, so it is not a sidecar's main listener")
        return body

    try:
        informers, misses = (
            json.loads(fetch(f"/cachesvc/v1/{name}"))["items"] for name in ("informers", "misses")
        )
        families = list(text_string_to_metric_families(fetch("/metrics")))
    except (ValueError, KeyError, TypeError):
        raise NoAnswerError(f"what answers at {url} is not a sidecar") from None
    total: Counter[str] = Counter()
    by_resource: dict[Resource, Counter[str]] = {}
    for sample in (
        sample for family in families if family.name == "cachesvc_reads" for sample in family.samples
    ):
        for counts in (total, by_resource.setdefault(_resource(sample.labels), Counter())):
            counts[sample.labels["result"]] += int(sample.value)
    return {
        "informers": [
            each | {"hitRatio": _ratio(by_resource.get(_resource(each), Counter()))} for each in informers
        ],
        "reads": {result: total[result] for result in ("hit", "miss", "bypass")}
        | {"hitRatio": _ratio(total)},
        "misses": [each | {"cure": advice_for(each)} for each in misses],
    }


def _lines(report: _Item) -> list[str]:
    informers, reads = report["informers"], report["reads"]
    header = ["RESOURCE", "NAMESPACE", "SELECTOR", "STATE", "OBJECTS", "MEMORY", "AGE", "WATCHERS"]
    lines = (
        _table([[*header, "HIT RATIO", "ID"], *map(_row, informers)])
        if informers
        else ["No informers are running."]
    )
    for each in informers:
        if each["sharedWith"]:
            lines.append(f"  {each['id']} is served by {each['sharedWith']}")
        elif each["error"]:
            lines.append(f"  {each['id']} is {each['state']}: {each['error']}")
    if not reads["hit"] + reads["miss"] + reads["bypass"]:
        return [*lines, "", _NO_READS]
    totals = ", ".join(f"{reads[result]} {result}" for result in ("hit", "miss", "bypass"))
    lines += ["", f"Reads: {totals}. Hit ratio: {_percent(reads['hitRatio'])}."]
    if report["misses"]:
        lines += ["", "Top misses:"]
    for miss in report["misses"][:_MISSES_SHOWN]:
        what = " ".join(filter(None, [miss["verb"].upper(), miss["path"], _selectors(miss)]))
        sender = f" from {miss['userAgent'].partition(' ')[0]}" if miss["userAgent"] else ""
        lines += [f"{miss['count']:>7}  {miss['reason']}: {what}{sender}", f"{'':9}{miss['cure']}"]
    return lines


def _row(informer: _Item) -> list[str]:
    own = [
        str(informer["objects"]),
        _size(informer["bytes"]),
        f"{informer['ageSeconds']:.0f}s",
        str(informer["watchers"]),
    ]
    return [
        str(_resource(informer)) + (" (metadata)" if informer["metadataOnly"] else ""),
        informer["namespace"] or "*",
        _selectors(informer) or "-",
        informer["state"],
        *(["shared", "-", "-", "-"] if informer["sharedWith"] else own),
        _percent(informer["hitRatio"]),
        informer["id"],
    ]


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _resource(item: _Item) -> Resource:
    return Resource(item["group"], item["version"], item["resource"])


def _selectors(item: _Item) -> str:
    return ",".join(filter(None, [item["labelSelector"], item["fieldSelector"]]))


def _ratio(counts: Counter[str]) -> float | None:
    return counts["hit"] / asked if (asked := counts["hit"] + counts["miss"]) else None


def _percent(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.1%}"


def _size(size: int) -> str:
    return f"{size / 2**20:.1f}Mi" if size >= 2**20 else f"{size / 2**10:.0f}Ki"
