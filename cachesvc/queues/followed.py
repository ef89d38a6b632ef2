"""What each key's worker has read of one `whenRead` source, and so which keys an object concerns. No I/O."""

from collections.abc import Collection, Iterator

from cachesvc.kube import Selector
from cachesvc.kube.scope import Selectable
from cachesvc.kube.selector_index import SelectorIndex

# An object's key, or what a list selected.
Interest = str | Selector

EVERYTHING = Selector()
MOST_READS = 1000

_NAME_BYTES = 450
_SELECTOR_BYTES = 1200


class Followed:
    def __init__(self) -> None:
        self.bytes = 0
        self._keys: dict[Interest, set[str]] = {}
        self._selectors = SelectorIndex()
        # By key: all that triggers it, and the part of that which was read under its open claim.
        self._all: dict[str, set[Interest]] = {}
        self._open: dict[str, set[Interest]] = {}

    def of(self, key: str) -> Collection[Interest]:
        return self._all.get(key, ())

    def is_kept(self, key: str, interest: Interest) -> bool:
        """True if it will still trigger the key after its open claim."""
        return interest in self._open.get(key, ())

    def add(self, key: str, interest: Interest) -> bool:
        """True if it is new to the key. What earlier claims read triggers it until this one succeeds."""
        is_new = interest not in self.of(key) and EVERYTHING not in self.of(key)
        read = self._open.setdefault(key, set())
        if len(read) >= MOST_READS and interest not in read:
            interest = EVERYTHING
        read.add(interest)
        self._follow(key, interest)
        return is_new

    def settle(self, key: str, has_succeeded: bool) -> None:
        """At the end of a claim. One that failed may have stopped before it read all that matters."""
        if (followed := self._all.get(key)) is None:
            return
        read = self._open.pop(key, set())
        kept = read if has_succeeded else followed
        if len(kept) > MOST_READS:
            self._follow(key, EVERYTHING)
            kept = {EVERYTHING}
        for interest in followed - kept:
            self._unfollow(key, interest)

    def forget(self, key: str) -> None:
        self._open.pop(key, None)
        for interest in list(self.of(key)):
            self._unfollow(key, interest)

    def clear(self) -> None:
        for key in list(self._all):
            self.forget(key)

    def concerned_by(self, item: Selectable) -> Iterator[str]:
        yield from self._keys.get(item.key, ())
        for selector in self._selectors.may_match(item):
            if selector.matches(item):
                yield from self._keys[selector]

    def readers_in(self, namespace: str) -> set[str]:
        """The keys that any object there may concern. Empty means all namespaces."""
        return {
            key
            for interest, keys in self._keys.items()
            if not namespace or namespace_of(interest) in (namespace, "")
            for key in keys
        }

    def _follow(self, key: str, interest: Interest) -> None:
        if interest not in self._keys and isinstance(interest, Selector):
            self._selectors.add(interest)
        if key not in (keys := self._keys.setdefault(interest, set())):
            keys.add(key)
            self._all.setdefault(key, set()).add(interest)
            self.bytes += _size_of(interest)

    def _unfollow(self, key: str, interest: Interest) -> None:
        self.bytes -= _size_of(interest)
        self._all[key].remove(interest)
        self._keys[interest].remove(key)
        if not self._all[key]:
            del self._all[key]
        if not self._keys[interest]:
            del self._keys[interest]
            if isinstance(interest, Selector):
                self._selectors.remove(interest)


def namespace_of(interest: Interest) -> str:
    return interest.rpartition("/")[0] if isinstance(interest, str) else interest.namespace


def _size_of(interest: Interest) -> int:
    if isinstance(interest, str):
        return _NAME_BYTES + len(interest)
    return _SELECTOR_BYTES + 4 * (len(interest.label_text) + len(interest.field_text))
