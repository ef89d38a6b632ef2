"""What the commands print. A client's or the cluster's text stays on its line, whatever it holds."""

import contextlib
import json
import os
from collections.abc import Iterable


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def say(line: str) -> None:
    with contextlib.suppress(OSError):  # The terminal may have gone.
        os.write(2, f"cachesvc: {printable(line)}\n".encode())


def show(output: str, report: object, lines: Iterable[str]) -> None:
    """`output` is the value of -o."""
    print(json.dumps(report, indent=2) if output == "json" else "\n".join(map(printable, lines)))
