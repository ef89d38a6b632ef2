"""`cachesvc suggest`."""

import sys
from argparse import Namespace

from cachesvc.cli.logs import printable
from cachesvc.cli.remote import NoAnswerError, ask_suggestion


def run(args: Namespace) -> int:
    try:
        suggestion = ask_suggestion(args.url)
    except NoAnswerError as error:
        print(f"cachesvc: {printable(str(error))}", file=sys.stderr)
        return 1
    if not suggestion["items"]:
        print("cachesvc: no read that could be cached has arrived yet", file=sys.stderr)
    print(suggestion["config"], end="")
    return 0
