"""Which programs watch what. One that has its own copy, and still sends a plain read, means it to be live."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator

from cachesvc import clock
from cachesvc.kube import Form, Read, Resource
from cachesvc.kube.query import PREDICATE
from cachesvc.kube.request import GET
from cachesvc.kube.scope import Selectable, Selector
from cachesvc.server.http.messages import HUMAN_AGENTS, RequestHeaders

# Long enough for a reconnect. A LIST gets none, so that a restarted program's first lists are hits.
_GRACE_FOR_GETS = 5.0
_LONGEST_NAME = 200
_ANY_NAMESPACE = None
# Looking up an enum's member costs as much as a call.
_METADATA = Form.METADATA

# A program, a group, a plural, a namespace, and whether whole objects are watched.
_Copy = tuple[bytes, str, str, str | None, bool]
# A program, a group, a plural, and a namespace that is empty for all.
_Place = tuple[bytes, str, str, str]


def program_of(headers: RequestHeaders) -> bytes | None:
    """The first word of User-Agent, since one process varies the rest. People's tools are no program."""
    name = headers.get(b"user-agent", b"")[:_LONGEST_NAME].partition(b" ")[0]
    return None if name.partition(b"/")[0] in HUMAN_AGENTS else name


class Programs:
    def __init__(self) -> None:
        # False until a program first watches.
        self.has_any = False
        self._open: Counter[_Copy] = Counter()
        # Oldest first.
        self._closed_at: dict[_Copy, float] = {}
        # Those of the open watches that are sure to tell of every change to what they select.
        self._selectors: dict[_Place, list[Selector]] = {}

    @contextlib.contextmanager
    def watching(
        self, program: bytes | None, watch: Read, was_invalid: Callable[[], bool] = bool
    ) -> Iterator[None]:
        """An invalid watch will not reconnect, so it counts no longer once it is refused."""
        copies = [] if program is None else _copies_kept_by(program, watch)
        self._open.update(copies)
        self.has_any |= bool(copies)
        try:
            with self._hearing(program, watch):
                yield
        finally:
            self._close(copies, clock.now(), has_grace=not was_invalid())

    def hears(self, program: bytes | None, resource: Resource, watched: Selectable) -> bool:
        """True if it has a watch open that any change to this object will reach."""
        selectors = self.selectors_of(program, resource, watched.key.rpartition("/")[0])
        return any(selector.matches(watched) for selector in selectors)

    def selectors_of(self, program: bytes | None, resource: Resource, namespace: str) -> list[Selector]:
        """Of its open watches that take in this namespace."""
        if program is None:
            return []
        places = [(program, resource.group, resource.plural, each) for each in (namespace, "")]
        return [selector for place in places for selector in self._selectors.get(place, ())]

    def has_copy(self, program: bytes, read: Read, now: float) -> bool:
        """True if it watches the read's resource, in any version, in a namespace that they have in common."""
        group, _, plural = read.target.resource
        is_whole, namespace = read.form is not _METADATA, read.target.namespace
        for place in (namespace, "") if namespace else (_ANY_NAMESPACE,):
            copy = (program, group, plural, place, is_whole)
            if copy in self._open:
                return True
            if read.verb is GET and copy in self._closed_at and now - self._closed_at[copy] < _GRACE_FOR_GETS:
                return True
        return False

    @contextlib.contextmanager
    def _hearing(self, program: bytes | None, watch: Read) -> Iterator[None]:
        # A watch that bypasses the cache may select otherwise, or be ahead of it without raising a fence.
        if program is None or watch.bypass or PREDICATE in watch.query.params:
            yield
            return
        group, _, plural = watch.target.resource
        place = (program, group, plural, watch.target.namespace)
        self._selectors.setdefault(place, []).append(watch.selector)
        try:
            yield
        finally:
            self._selectors[place].remove(watch.selector)
            if not self._selectors[place]:
                del self._selectors[place]

    def _close(self, copies: list[_Copy], now: float, has_grace: bool) -> None:
        for copy in copies:
            self._open[copy] -= 1
            if not self._open[copy]:
                del self._open[copy]
            if has_grace:
                self._closed_at.pop(copy, None)
                self._closed_at[copy] = now
        while (
            self._closed_at and now - self._closed_at[oldest := next(iter(self._closed_at))] > _GRACE_FOR_GETS
        ):
            del self._closed_at[oldest]


def _copies_kept_by(program: bytes, watch: Read) -> list[_Copy]:
    group, _, plural = watch.target.resource
    forms = (False,) if watch.form is Form.METADATA else (False, True)
    places = (watch.target.namespace, _ANY_NAMESPACE)
    return [(program, group, plural, place, is_whole) for place in places for is_whole in forms]
