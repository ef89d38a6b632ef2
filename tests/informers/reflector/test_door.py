import asyncio

import pytest

from cachesvc.informers.reflector import door


@pytest.mark.parametrize(("patience", "expected"), [(60, door.WIDTH), (0, 100)])
def test_few_pass_at_once_unless_they_hang(monkeypatch, patience, expected):
    monkeypatch.setattr(door, "PATIENCE", patience)

    async def crowd():
        way_in, inside, hanging = door.Door(), [], asyncio.Event()

        async def enter():
            with await way_in.passage():
                inside.append(1)
                await hanging.wait()

        everyone = asyncio.gather(*(enter() for _ in range(100)))
        for _ in range(100):
            await asyncio.sleep(0)
        at_once = len(inside)
        hanging.set()
        await everyone
        return at_once, len(inside)

    assert asyncio.run(crowd()) == (expected, 100)
