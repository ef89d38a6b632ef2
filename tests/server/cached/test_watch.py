"""Three watchers share one flush, and whatever happens to the second must not reach the others."""

import asyncio
import json
from unittest.mock import AsyncMock, Mock

import pytest

from cachesvc.server.cached.fanout import Fanout, Frames
from cachesvc.server.cached.watch import CachedWatch
from tests.support.parts import decided, read_of, synced_informer, tell


class Watcher:
    """Stands in for the sink, the request and the connection too, and notes the name in each event."""

    def __init__(self, informer, fanout):
        self.names, self.frames = [], Frames()
        self.request = self.connection = self.transport = self
        self.drain, self.abort = AsyncMock(), Mock()
        url = "/api/v1/pods?watch=1&resourceVersion=1"
        read, hit = read_of(url), decided(url, informer)
        self.task = asyncio.create_task(CachedWatch(self, read, hit, self.frames, fanout).run())

    def start(self, headers):
        pass

    async def send(self, lines):
        Watcher.try_write(self, b"".join(lines))

    def try_write(self, lines):
        self.names += [json.loads(line)["object"]["metadata"]["name"] for line in lines.splitlines()]
        return True


def write_fails(watcher):
    watcher.try_write = Mock(side_effect=RuntimeError)


def rendering_fails(watcher):
    watcher.frames.of_batch = Mock(side_effect=ValueError)


def socket_is_full(watcher):
    watcher.try_write = Mock(return_value=False)


def stops_reading(watcher):
    watcher.try_write, watcher.send = Mock(return_value=False), lambda _: asyncio.Event().wait()


def hangs_up(watcher):
    watcher.task.cancel()


@pytest.mark.parametrize(
    ("trouble", "names", "is_dropped", "goes_on"),
    [
        (write_fails, [], True, False),
        (rendering_fails, [], True, False),
        (socket_is_full, ["p", "q"], False, True),
        (stops_reading, [], False, True),
        (hangs_up, [], False, False),
    ],
)
def test_trouble_with_one_watcher_does_not_reach_the_others(trouble, names, is_dropped, goes_on, caplog):
    async def until(condition):
        async with asyncio.timeout(10):
            while not condition():
                await asyncio.sleep(0)

    async def watch():
        informer, fanout = synced_informer(), Fanout()
        first, troubled, last = (Watcher(informer, fanout) for _ in range(3))
        await asyncio.sleep(0)  # Each runs until it waits for events.
        trouble(troubled)
        tell(informer, "ADDED", "a/p", 2)
        await until(lambda: first.names == last.names == ["p"])
        tell(informer, "ADDED", "a/q", 3)
        await until(lambda: first.names == last.names == ["p", "q"] and troubled.names == names)
        await until(lambda: troubled.task.done() != goes_on)
        aborted = [each.abort.called for each in (first, troubled, last)]
        assert aborted == [False, is_dropped, False]
        assert informer.counts.dropped_watchers == is_dropped
        assert len(informer.contents.broadcaster.subscriptions) == 2 + goes_on

    asyncio.run(watch())
    assert [record.name for record in caplog.records] == ["cachesvc.server.cached.watch"] * is_dropped
