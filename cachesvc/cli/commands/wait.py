"""`cachesvc wait`."""

import sys
import time
from argparse import Namespace

from cachesvc.cli.output import printable
from cachesvc.cli.remote import NoAnswerError, ask, ask_queue
from cachesvc.kube.status import parse_status

_POLL_INTERVAL = 0.1


def run(args: Namespace) -> int:
    deadline = time.monotonic() + args.timeout
    while True:
        timeout = min(5, max(0.5, deadline - time.monotonic()))
        try:
            why = _why_not_ready(args.url, timeout)
            if why is None and args.idle is not None:
                why = _why_not_idle(args.url, args.idle, timeout)
        except NoAnswerError as error:
            why = str(error)
        if why is None:
            return 0
        if time.monotonic() >= deadline:
            lines = [printable(line) for line in why.splitlines()[:50] if line != "not ready"]
            wanted = "ready" if args.idle is None else "idle"
            print(f"cachesvc: not {wanted} after {args.timeout:g} s", *lines, sep="\n  ", file=sys.stderr)
            return 1
        time.sleep(_POLL_INTERVAL)


def _why_not_ready(url: str, timeout: float) -> str | None:
    code, why = ask(url, "/readyz", timeout)
    return None if code == 200 else why


def _why_not_idle(url: str, name: str, timeout: float) -> str | None:
    path = f"/cachesvc/v1/queues/{ask_queue(url, name, timeout)['name']}/idle"
    code, body = ask(url, path, timeout)
    return None if code == 204 else parse_status(body.encode(), code).message
