import asyncio
from types import SimpleNamespace

import pytest

from cachesvc import clock
from cachesvc.informers.reflector import door
from cachesvc.informers.reflector.silence import Silence
from tests.support.parts import new_informer


@pytest.mark.parametrize("hears_meanwhile", [False, True])
def test_a_silent_watch_stays_open_until_its_turn_and_longer_if_it_speaks(monkeypatch, hears_meanwhile):
    monkeypatch.setattr(door, "PATIENCE", 60)

    async def settle():
        for _ in range(10):
            await asyncio.sleep(0)

    async def run():
        way, expired = door.Door(width=1), []
        stream, ahead = SimpleNamespace(heard_at=clock.now() - 100), await way.passage()
        silence = Silence(new_informer(), stream, way, SimpleNamespace(reschedule=expired.append))
        await settle()
        assert not expired
        if hears_meanwhile:
            stream.heard_at = clock.now()
        ahead.leave()
        following = asyncio.create_task(way.passage())
        await settle()
        silence.stop()
        return bool(expired), bool(silence.passage), following.done()

    assert asyncio.run(run()) == (not hears_meanwhile, not hears_meanwhile, hears_meanwhile)
