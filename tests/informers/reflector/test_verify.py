import asyncio
from types import SimpleNamespace

import pytest

from cachesvc.informers.reflector import verify
from tests.support.parts import drained, page_of, subscribe, synced_informer, tell
from tests.support.strategies import pod_at


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(verify, "_SECOND_LOOK_AFTER", 0)


def verified(informer, version, pods, during_second_look=lambda: None):
    """Against an apiserver that answers every list with `pods` at `version`."""
    steps = iter([lambda: None, during_second_look])

    async def pages(*_):
        next(steps)()
        yield page_of(pods, version)

    resolver = SimpleNamespace(may_ask=True, listwatch=SimpleNamespace(pages=pages))
    return asyncio.run(verify.verify(informer, resolver, with_bodies=True))


def test_list_of_another_version_than_was_asked_for_repairs_nothing():
    """An aggregated API may ignore resourceVersionMatch, and so be ahead of a healthy watch."""
    informer = synced_informer(pods=[pod_at("a", "p", 5)], version=5)
    found = verified(informer, 9, [pod_at("a", "p", 9)])
    assert (found.result, informer.contents.store.objects["a/p"].version) == ("unchecked", 5)
    assert verified(informer, 9, [pod_at("a", "p", 5)]).result == "match"


def test_repair_keeps_the_events_that_came_during_the_list():
    informer = synced_informer(pods=[pod_at("a", "gone", 2), pod_at("a", "p", 2)], version=5)
    watcher = subscribe(informer, "/api/v1/pods?watch=1")
    truth = [pod_at("a", "lost", 4), pod_at("a", "p", 3)]
    found = verified(informer, 5, truth, lambda: tell(informer, "MODIFIED", "a/p", 6))
    assert [each.key for each in found.mismatches] == ["a/gone", "a/lost", "a/p"]
    assert drained(watcher) == [("MODIFIED", "a/p", 6), ("DELETED", "a/gone", 6), ("ADDED", "a/lost", 4)]
