"""The `continue` tokens of lists that the cache serves."""

import base64
import re
from typing import NamedTuple

_PREFIX = "cachesvc."
_TOKEN = re.compile(r"cachesvc\.([0-9a-f]*)\.([0-9]{1,9})\.([-\w]+)", re.ASCII)


class PageToken(NamedTuple):
    """Where a list goes on: in a snapshot or, with none, after `last_key` in the current state."""

    snapshot_id: str = ""
    offset: int = 0
    last_key: str = ""

    @property
    def in_current_state(self) -> bool:
        return bool(self.last_key) and not self.snapshot_id

    def __str__(self) -> str:
        key = base64.urlsafe_b64encode(self.last_key.encode()).decode().rstrip("=")
        return f"{_PREFIX}{self.snapshot_id}.{self.offset}.{key}"


def parse_page_token(text: str) -> PageToken | None:
    """None for the apiserver's own. A damaged one of ours leads nowhere."""
    if not text.startswith(_PREFIX):
        return None
    parts = _TOKEN.fullmatch(text)
    try:
        key = base64.urlsafe_b64decode(parts[3] + "==").decode() if parts else ""
    except ValueError:
        return PageToken()
    return PageToken(parts[1], int(parts[2]), key) if parts else PageToken()
