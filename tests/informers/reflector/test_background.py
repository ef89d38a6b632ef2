import asyncio
from unittest.mock import AsyncMock, Mock

from cachesvc import clock
from cachesvc.informers.answers import ListHit
from cachesvc.informers.fences.known_versions import MAX_KNOWN_VERSIONS
from cachesvc.informers.reads.decision import Wait
from cachesvc.informers.reflector import background
from cachesvc.informers.reflector.load import Listed
from tests.support.parts import decided, store_of, synced_informer, tell
from tests.support.strategies import pod_at


def test_global_fence_at_the_version_of_the_last_deletion_is_ended_by_a_list(monkeypatch):
    """No event may ever tell that no other deletion shares that version."""
    keys = [f"a/p{number}" for number in range(MAX_KNOWN_VERSIONS + 1)]
    informer, last = synced_informer(pods=[pod_at(*key.split("/"), 1) for key in keys]), 1 + len(keys)
    informer.fences.known.add_list("a", last, set(), keys)
    for version, key in enumerate(keys, 2):
        tell(informer, "DELETED", key, version)
    listed = Listed(store_of(informer, []), last, clock.now())
    monkeypatch.setattr(background, "load_pages", AsyncMock(return_value=listed))
    stuck, began = background.Background(informer, Mock(failing_since=None), reload=Mock()), clock.now()

    async def decision_after(seconds):
        stuck.list_if_stuck(began + seconds)
        while stuck.is_listing:
            await asyncio.sleep(0)
        return type(decided("/api/v1/namespaces/b/pods", informer))

    assert [asyncio.run(decision_after(seconds)) for seconds in (0, 1, 4)] == [Wait, Wait, ListHit]


def test_only_the_larger_of_an_informers_history_and_its_snapshots_gives_way():
    informer = synced_informer()
    for version in range(2, 50):
        tell(informer, "MODIFIED", "a/p", version)
    history, buffers = informer.contents.history, background._Buffers(informer)
    held = history.bytes
    snapshots = informer.contents.snapshots = Mock(bytes=held + 1)
    buffers.give_way()
    assert (history.bytes, snapshots.give_way.call_count) == (held, 1)
    snapshots.bytes = 1
    buffers.give_way()
    assert 0 < history.bytes <= held // 2
    assert (buffers.bytes, snapshots.give_way.call_count) == (history.bytes + 1, 1)
