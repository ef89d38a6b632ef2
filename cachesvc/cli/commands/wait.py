"""`cachesvc wait`."""

import sys
import time
from argparse import Namespace

from cachesvc.cli.logs import printable
from cachesvc.cli.remote import NoAnswerError, ask

_POLL_INTERVAL = 0.1


def run(args: Namespace) -> int:
    deadline = time.monotonic() + args.timeout
    while True:
        try:
            code, why = ask(args.url, "/readyz", timeout=min(5, max(0.5, deadline - time.monotonic())))
            if code == 200:
                return 0
        except NoAnswerError as error:
            why = str(error)
        if time.monotonic() >= deadline:
            lines = [printable(line) for line in why.splitlines()[:50] if line != "not ready"]
            print(f"cachesvc: not ready after {args.timeout:g} s", *lines, sep="\n  ", file=sys.stderr)
            return 1
        time.sleep(_POLL_INTERVAL)
