"""`cachesvc explain`."""

from argparse import Namespace
from collections.abc import Iterator
from itertools import groupby
from urllib.parse import urlencode

from cachesvc.cli.output import say, show
from cachesvc.cli.remote import Item, NoAnswerError, ask_json, ask_queue

_CAUSES = {
    "start": "the queue started, or took the Lease",
    "resync": "a resync",
    "requeue": "its requeueAfter came due",
    "retry": "a retry after an error",
    "request": "someone asked for it, by POST keys",
}


def run(args: Namespace) -> int:
    namespace, _, name = args.key.rpartition("/")
    query = urlencode({"namespace": namespace, "name": name})
    try:
        queue = ask_queue(args.url, args.queue)
        keys = ask_json(args.url, f"queues/{queue['name']}/keys?{query}")["items"]
    except NoAnswerError as error:
        say(str(error))
        return 1
    if not keys:
        hint = "" if namespace else "; for an object in a namespace, write NAMESPACE/NAME"
        say(f"the queue {args.queue} has no key {args.key}{hint}")
        return 1
    show(args.output, keys[0], _lines(queue, keys[0]))
    return 0


def key_of(item: Item) -> str:
    return "/".join(filter(None, [item["namespace"], item["name"]]))


def standing_of(key: Item) -> str:
    state = f"is {key['state']}" if key["since"] is None else f"has been {key['state']} for {_took(key)}"
    return f"{key_of(key)} {state}, and waits for {key['waitingFor']}"


def _lines(queue: Item, key: Item) -> Iterator[str]:
    yield f"{standing_of(key)}."
    if queue["state"] != "active":
        leader = f"; {queue['leader']} leads" if queue["leader"] else ""
        yield f"This sidecar's queue is {queue['state']}, and hands out nothing{leader}."
    if key["attempts"]:
        yield f"Attempt {key['attempts']} failed: {key['error']}"
    if key["triggers"]:
        yield from ("", "It will run again because:", *_causes(key["triggers"]))
    if key["reads"]:
        yield from ("", "It runs again when these change:", *map(_read, key["reads"]))
    yield from ("", "Its last claims, newest first:" if key["claims"] else "No claim of it is remembered.")
    for claim in key["claims"]:
        worker = f", by {claim['worker']}" if claim["worker"] else ""
        error = f": {claim['error']}" if claim["error"] else ""
        yield f"{claim['started'][:19]}Z  {claim['outcome']} after {_took(claim)}{worker}{error}"
        yield from _causes(claim["triggers"])
        yield from (f"  wrote    {_write(each)}" for each in claim["writes"])
        if more := claim["writeCount"] - len(claim["writes"]):
            yield f"  wrote    {more} more"


def _causes(triggers: list[Item]) -> Iterator[str]:
    for cause, repeats in groupby(map(_cause, triggers)):
        count = len(list(repeats))
        yield f"  cause    {cause}" + (f" ({count} times)" if count > 1 else "")


def _cause(trigger: Item) -> str:
    if trigger["cause"] != "event":
        return _CAUSES[trigger["cause"]]
    event = f"{trigger['type']} {trigger['resource']} {key_of(trigger)}"
    event += f" by {trigger['manager']}" if trigger.get("manager") else ""
    if trigger["type"] != "MODIFIED":
        return event
    if "paths" not in trigger:
        return f"{event}; what changed is no longer known"
    return f"{event}: {', '.join(trigger['paths']) or 'no field that this source holds'}"


def _read(read: Item) -> str:
    listed = " ".join(filter(None, ["in", read["namespace"] or "all namespaces", read["selector"]]))
    caveat = "" if read["followed"] else ": NOT followed outside the source's namespaces and selectors"
    return f"  {read['resource']} {key_of(read) if read['name'] else listed}{caveat}"


def _write(write: Item) -> str:
    resource = "/".join(filter(None, [write["resource"], write["subresource"]]))
    what = " ".join(filter(None, [write["method"], resource, key_of(write)]))
    return f"{what}: {write['code'] or 'no answer'}"


def _took(item: Item) -> str:
    seconds: float = item["seconds"]
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    return f"{seconds:.0f}s" if seconds < 120 else f"{seconds / 60:.0f}m"
