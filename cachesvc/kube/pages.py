"""Cuts a list into its items as it arrives, so that no page need be in memory whole."""

import re

import msgspec

from cachesvc.kube.depth import at_any_depth, end_of_value
from cachesvc.kube.objects import MalformedError
from cachesvc.kube.wire import LONGEST_OBJECT, Page, parse_page

_ITEMS = re.compile(rb'"items"\s*:\s*\[')
# Before the items come only the list's kind and metadata.
_LONGEST_HEAD = 64 << 10
_FIRST_ITEM = re.compile(rb"\s*(?=[{\]])")
_NEXT_ITEM = re.compile(rb"\s*(?:,\s*(?=\{)|(?=\]))")
_TRAILING = re.compile(r"trailing characters \(byte ([0-9]+)\)")
_VALUES = msgspec.json.Decoder(msgspec.Raw)


class PageSplitter:
    def __init__(self) -> None:
        self._pending = bytearray()
        # All up to the first item.
        self._head = b""
        self._separator = _FIRST_ITEM
        # An unfinished item is read again only once it has doubled, which keeps the work linear.
        self._worth_trying = 0

    def feed(self, chunk: bytes) -> list[msgspec.Raw]:
        """Some of the items that are complete. `finish` gives the others."""
        self._pending += chunk
        if len(self._pending) > LONGEST_OBJECT:
            raise MalformedError("an item of a list never ends")
        return self._split() if len(self._pending) >= self._worth_trying else []

    def finish(self) -> Page:
        items = self._split()
        if self._head and not self._pending.lstrip().startswith(b"]"):
            raise MalformedError("a list is not a valid JSON list")
        page = parse_page(self._head + self._pending)
        if self._head:
            page.items = items
        return page

    def _split(self) -> list[msgspec.Raw]:
        items, pending, done = [], self._pending, 0
        if self._head or self._take_head():
            with memoryview(pending) as view:
                while (gap := self._separator.match(pending, done)) and (end := _item_end(view, gap.end())):
                    items.append(msgspec.Raw(bytes(view[gap.end() : end]).rstrip()))
                    self._separator, done = _NEXT_ITEM, end
            del pending[:done]
        self._worth_trying = 2 * len(pending)
        return items

    def _take_head(self) -> bool:
        for found in _ITEMS.finditer(self._pending, 0, _LONGEST_HEAD):
            head = bytes(self._pending[: found.end()])
            if _is_json(head + b"]}"):  # So these are the list's own items, and not some member's.
                self._head = head
                break
        del self._pending[: len(self._head)]
        return bool(self._head)


def _item_end(view: memoryview, start: int) -> int | None:
    """None until something follows a whole object."""
    if view[start] != ord("{"):
        return None
    try:
        _VALUES.decode(view[start:])
    except (ValueError, RecursionError) as error:
        # msgspec tells where a value ends only in this complaint, but twenty times sooner than a scan.
        if found := _TRAILING.search(str(error)):
            return start + int(found[1]) - 1
        # Half a surrogate pair near the end passes for a cut, too.
        is_cut = "truncated" in str(error) and b"\\u" not in bytes(view[-12:])
        if not is_cut and (end := end_of_value(view, start)):
            return end if _is_json(bytes(view[start:end])) else None
    return None


def _is_json(text: bytes) -> bool:
    try:
        at_any_depth(_VALUES.decode, text)
    except ValueError:
        return False
    return True
