import asyncio
import json
from unittest.mock import Mock

from prometheus_client import generate_latest

from cachesvc import metrics
from cachesvc.cli.reloading import Reloader
from cachesvc.config.load import ConfigSource
from cachesvc.informers.cache import Cache
from cachesvc.informers.entries.table import Table


def test_bug_met_while_reloading_leaves_the_last_good_file_running(tmp_path, monkeypatch, caplog):
    (path := tmp_path / "config.yaml").write_text("resources: []")
    source, upstream = ConfigSource(path), Mock()
    cache = Cache(upstream, source.load())
    monkeypatch.setattr(Table, "replace_file", Mock(side_effect=[KeyError, None]))

    async def reload():
        reloader = Reloader(source, source.read(), cache)
        path.write_text(json.dumps({"allowWrites": True}))
        reloader.ask()
        running = asyncio.create_task(reloader.run())
        async with asyncio.timeout(10):
            while not (running.done() or caplog.text):
                await asyncio.sleep(0.01)
        assert not running.done()

    asyncio.run(reload())
    assert "keeping the last good configuration: internal error (KeyError)" in caplog.text
    assert b"cachesvc_config_valid 0" in generate_latest(metrics.CONFIG_VALID)
    assert not cache.config.allow_writes
