import asyncio
from types import SimpleNamespace

from cachesvc.informers.entries import verifying


def test_shortest_interval_leaves_the_event_loop_its_turns(monkeypatch):
    rounds = []

    async def verify_nothing(*_, **__):
        rounds.append(None)
        assert len(rounds) < 100
        return []

    async def run():
        registry = SimpleNamespace(config=SimpleNamespace(verify_interval=1e-9))
        task = asyncio.create_task(verifying.verify_now_and_then(registry))
        while not rounds:
            await asyncio.sleep(0)
        return task.done()

    monkeypatch.setattr(verifying, "verify_all", verify_nothing)
    assert not asyncio.run(run())
