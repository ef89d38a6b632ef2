"""`cachesvc status`."""

from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence

from cachesvc.cli.commands.explain import key_of, standing_of
from cachesvc.cli.output import say, show
from cachesvc.cli.remote import Item, NoAnswerError
from cachesvc.cli.status_report import RESULTS, describe_requests, gather, resource_of

_RESOURCES_SHOWN = 10
_KEYS_SHOWN = 3
_MEMBERS_SHOWN = 25
_NO_READS = "No read has arrived yet. If the controller has made some, it goes around the sidecar."
_COLUMNS = ("RESOURCE", "NAMESPACE", "SELECTOR", "STATE", "OBJECTS", "STORE", "HISTORY", "AGE", "LAG")


def run(args: Namespace) -> int:
    try:
        report = gather(args.url)
    except NoAnswerError as error:
        say(f"{error}. Is it running? Pass --url if it listens elsewhere.")
        return 1
    show(args.output, report, _lines(report))
    return 0


def _lines(report: Item) -> Iterator[str]:
    totals, *advice = describe_requests(report)
    yield f"Since the start, {totals}."
    yield from (f"{line}." for line in advice)
    for section in (_informers, _queues, _totals, _misses):
        if lines := list(section(report)):
            yield from ("", *lines)


def _informers(report: Item) -> Iterator[str]:
    by_id, selectors = {each["id"]: each for each in report["informers"]}, report["selectors"]
    if not (by_id or selectors):
        yield "No informers are running."
        return
    members = {member["informer"] for each in selectors for member in each["members"]}
    informers = [each for each in by_id.values() if each["id"] not in members]
    rows = map(_row, [*informers, *(_as_informer(each, by_id) for each in selectors)])
    yield from _table([[*_COLUMNS, "WATCHERS", "HIT RATIO", "FORWARDED", "ID"], *rows])
    for each in selectors:
        yield from _troubles(each)
    for each in informers:
        if each["sharedWith"]:
            yield f"  {each['id']} is served by {each['sharedWith']}"
        elif each["error"]:
            yield f"  {each['id']} is {each['state']}: {each['error']}"


def _as_informer(selector: Item, by_id: Mapping[str, Item]) -> Item:
    """All its members, and their merged view, as one row."""
    members = [by_id[each["informer"]] for each in selector["members"] if each["informer"] in by_id]
    parts = [*members, *filter(None, [selector["merged"]])]
    synced = sum(each["state"] == "synced" for each in selector["members"])
    labels = [] if selector["namespaceSelector"] is None else [f"[{selector['namespaceSelector']}]"]
    return selector | {
        "namespace": ",".join([*labels, *selector["namespaces"]]) + (" merged" if selector["merged"] else ""),
        "state": f"{synced}/{len(selector['members'])} synced",
        "sharedWith": None,
        **{key: sum(each[key] for each in members) for key in ("objects", "bytes")},
        **{key: sum(each[key] for each in parts) for key in ("historyBytes", "watchers")},
        **{key: max((each[key] for each in members), default=0) for key in ("ageSeconds", "lagSeconds")},
    }


def _troubles(selector: Item) -> Iterator[str]:
    if selector["error"]:
        yield f"  {selector['id']} cannot follow the Namespaces: {selector['error']}"
    by_state: dict[str, list[Item]] = {}
    for member in selector["members"]:
        by_state.setdefault(member["state"], []).append(member)
    for state, members in by_state.items():
        if state != "synced":
            cause = f": {members[0]['error']}" if members[0]["error"] else ""
            yield f"  {selector['id']} is {state} in {_some([each['namespace'] for each in members])}{cause}"


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MEMBERS_SHOWN
    return ", ".join(names[:_MEMBERS_SHOWN]) + (f" and {more} more (see -o json)" if more > 0 else "")


def _row(informer: Item) -> list[str]:
    own = [
        str(informer["objects"]),
        _size(informer["bytes"]),
        _size(informer["historyBytes"]),
        f"{informer['ageSeconds']:.0f}s",
        f"{informer['lagSeconds']:.0f}s",
        str(informer["watchers"]),
    ]
    return [
        str(resource_of(informer)) + (" (metadata)" if informer["metadataOnly"] else ""),
        informer["namespace"] or "*",
        _selectors(informer) or "-",
        informer["state"],
        *(["shared", *"-----"] if informer["sharedWith"] else own),
        _percent(informer["recentHitRatio"]),
        str(informer["recentForwarded"]),
        informer["id"],
    ]


def _queues(report: Item) -> Iterator[str]:
    if not (queues := report["queues"]):
        return
    fields = ("state", "depth", "claimed", "delayed")
    rows = [[each["name"], *(str(each[field]) for field in fields), each["leader"] or "-"] for each in queues]
    yield from _table([["QUEUE", *map(str.upper, fields), "LEADER"], *rows])
    for queue in queues:
        for key in queue["failing"][:_KEYS_SHOWN]:
            yield f"  {queue['name']}: {key_of(key)} failed on attempt {key['attempts']}: {key['error']}"
        if oldest := queue["oldestClaim"]:
            yield f"  {queue['name']}: the oldest claim: {standing_of(oldest)}"
        for key in (*queue["blocked"][:_KEYS_SHOWN], *queue["hot"][:_KEYS_SHOWN]):
            yield f"  {queue['name']}: {standing_of(key)}"
    if any(queue[field] for queue in queues for field in ("failing", "blocked", "hot")):
        yield "  `cachesvc explain QUEUE NAMESPACE/NAME` says more about a key."


def _totals(report: Item) -> Iterator[str]:
    memory, recent = report["memory"], report["recentReads"]
    limit = f"maxMemory is {_size(memory['limitBytes'])}" if memory["limitBytes"] else "no maxMemory"
    parts = {"stores": "store", "histories": "history", "paged lists": "snapshot", "clients": "client"}
    sizes = ", ".join(f"{name} {_size(memory[f'{key}Bytes'])}" for name, key in parts.items())
    yield f"Memory: {_size(memory['processBytes'])} resident, {limit}. Of that: {sizes}."
    if report["forwardedWatches"]:
        yield f"Watches open at the apiserver for clients: {report['forwardedWatches']}."
    if not any(report["reads"][result] for result in RESULTS):
        yield _NO_READS
        return
    yield f"Reads since the start: {_counts(report['reads'])}."
    yield (
        f"Reads in the last {recent['windowSeconds'] // 60} minutes: {_counts(recent)}."
        f" Hit ratio: {_percent(recent['hitRatio'])}."
        f" Reached the apiserver: {_percent(recent['forwardedRatio'])} of all reads."
    )


def _misses(report: Item) -> Iterator[str]:
    by_resource: dict[str, list[Item]] = {}
    for group in report["missesByResource"]:
        name = str(resource_of(group)) if group["resource"] else "discovery and other paths"
        by_resource.setdefault(name, []).append(group)
    if by_resource:
        yield "Misses and bypasses by resource, each with its latest read:"
    largest_first = sorted(by_resource.items(), key=lambda each: -sum(group["count"] for group in each[1]))
    for name, groups in largest_first[:_RESOURCES_SHOWN]:
        yield name
        for group in groups:
            reason = group["reason"] + (" (bypass)" if group["result"] == "bypass" else "")
            what = " ".join(filter(None, [group["verb"].upper(), group["path"], _selectors(group)]))
            sender = f" from {group['userAgent'].partition(' ')[0]}" if group["userAgent"] else ""
            yield f"{group['count']:>7}  {reason}: {what}{sender}"
            if group["cure"]:
                yield f"{'':9}{group['cure']}"
    if (more := len(by_resource) - _RESOURCES_SHOWN) > 0:
        yield f"-o json lists {more} more."


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _counts(reads: Item) -> str:
    return ", ".join(f"{reads[result]} {result}" for result in RESULTS)


def _selectors(item: Item) -> str:
    return ",".join(filter(None, [item["labelSelector"], item["fieldSelector"], item.get("shardSelector")]))


def _percent(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.1%}"


def _size(size: int) -> str:
    return f"{size / 2**20:.1f}Mi" if size >= 2**20 else f"{size / 2**10:.0f}Ki"
