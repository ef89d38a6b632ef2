"""`cachesvc suggest`."""

from argparse import Namespace

from cachesvc.cli.output import say
from cachesvc.cli.remote import NoAnswerError, ask_json


def run(args: Namespace) -> int:
    try:
        suggestion = ask_json(args.url, "suggestion", timeout=60)
    except NoAnswerError as error:
        say(str(error))
        return 1
    if not suggestion["items"]:
        say("no read that could be cached has arrived yet")
    print(suggestion["config"], end="")
    return 0
