"""`cachesvc verify`."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator

from cachesvc.cli.output import say, show
from cachesvc.cli.remote import Item, NoAnswerError, ask_json

# 2 is for a mistake on the command line.
_EXIT_STATUS = {"match": 0, "mismatch": 1, "unchecked": 3}


def run(args: Namespace) -> int:
    try:
        report = ask_json(args.url, "verify", args.timeout, "POST")
    except NoAnswerError as error:
        say(f"nothing was verified: {error}")
        return _EXIT_STATUS["unchecked"]
    show(args.output, report, _lines(report["items"]))
    return _EXIT_STATUS.get(report.get("result", ""), _EXIT_STATUS["unchecked"])


def _lines(items: list[Item]) -> Iterator[str]:
    for item in items:
        name, version = f"{item['scope']} ({item['id']})", item["resourceVersion"]
        if item["result"] == "unchecked":
            yield f"{name} could not be checked: {item['error']}"
        elif item["result"] == "mismatch":
            yield f"{name} differed from the apiserver at version {version}, and is repaired:"
        else:
            yield f"{name} matches the apiserver at version {version}"
        yield from (f"  {each['key']} {each['cause']}" for each in item["mismatches"])
        if item["changedBodies"]:
            yield "  These had the right version but another body, as after a CRD's edit, and are refreshed:"
            yield from (f"    {key}" for key in item["changedBodies"])
    counts = Counter(item["result"] for item in items)
    summary = (
        f"Informers: {counts['match']} match, {counts['mismatch']} mismatch, {counts['unchecked']} unchecked."
    )
    yield summary if items else "No informers are running, so nothing was verified."
