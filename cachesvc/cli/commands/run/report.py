"""What `run` says when the command has ended, and the file that it writes for `--suggest`."""

import os
import zlib
from collections.abc import Iterator
from pathlib import Path

from cachesvc.cli.output import printable
from cachesvc.cli.remote import Item
from cachesvc.cli.status_report import describe_requests, resource_of
from cachesvc.config.document import MAX_BYTES
from cachesvc.config.errors import ConfigError
from cachesvc.kube.request import ABOUT_WATCHED_READS

_MISSES_SHOWN = 3


def summary_lines(summary: Item) -> Iterator[str]:
    """`summary` is from /cachesvc/v1/summary."""
    hits, bypasses, writes = summary["hit"], summary["bypass"], summary["writes"]
    misses, watched, asked = summary["items"], summary["watched"], hits + summary["miss"]
    yield from describe_requests(summary)
    if not summary["clientRequests"]:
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
        yield f"not in that ratio: {watched} more were forwarded, because {ABOUT_WATCHED_READS}"
    if others := bypasses - watched:
        yield f"always forwarded: {others} such as discovery, Tables and Leases"
    if writes and not summary["allowWrites"]:
        count = "1 write was refused:" if writes == 1 else f"{writes} writes were refused, the first being"
        yield f"{count} {summary['firstWrite']}; pass --allow-writes"


def _name_of(miss: Item) -> str:
    """A resource is counted as `other` until a read of it has succeeded."""
    return "of other resources" if miss["version"] == "other" else str(resource_of(miss))


def check_suggestion_file(path: Path) -> None:
    """Raises ConfigError. A suggestion replaces an earlier one, but nothing that someone wrote or edited."""
    if not _is_writable(path):
        raise ConfigError(f"--suggest: cannot write {printable(str(path))}; name a file in a writable folder")
    if has_content(path) and not _is_unedited(path):
        raise ConfigError(
            f"--suggest: {printable(str(path))} exists, and is not a suggestion as it was written;"
            " remove it, or name another file"
        )


def has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def write_suggestion(path: Path, config: str) -> None:
    """Raises ConfigError or OSError."""
    check_suggestion_file(path)
    body = config.encode()
    path.write_bytes(_heading(body) + body)


def _heading(body: bytes) -> bytes:
    checksum = zlib.crc32(body)
    return b"# From `cachesvc run --suggest`, which replaces it unless it is edited (%08x).\n" % checksum


def _is_writable(path: Path) -> bool:
    try:
        place = path if path.exists() else path.parent
        return not path.is_dir() and path.parent.is_dir() and os.access(place, os.W_OK)
    except OSError:
        return False


def _is_unedited(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.readline(MAX_BYTES) == _heading(file.read(MAX_BYTES))
    except OSError:
        return False
