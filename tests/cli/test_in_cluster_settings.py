import argparse
import asyncio
import json
from pathlib import Path
from unittest.mock import Mock

import pytest

from cachesvc.cli.endpoints import Endpoints
from cachesvc.cli.main import config_flags
from cachesvc.cli.options import config_source
from cachesvc.cli.reloading import Reloader
from cachesvc.config.errors import ConfigError
from cachesvc.config.schema import Address
from cachesvc.informers.cache import Cache


def source_of(*arguments):
    parser = argparse.ArgumentParser()
    config_flags(parser)
    return config_source(parser.parse_args(arguments))


def test_flags_and_variables_mean_the_same(monkeypatch):
    addresses = ("--tls-listen=[::1]:6443", "--client-dir=/c", "--tls-dir=/t")
    config = source_of(*addresses, "--allow-tunnels", "--on-demand=pods,*.apps", "--on-demand=*.io").load()
    assert (config.tls_listen, config.client_dir, config.tls_dir) == (
        Address("::1", 6443),
        Path("/c"),
        Path("/t"),
    )
    assert (config.allow_tunnels, config.on_demand) == (True, ["pods", "*.apps", "*.io"])

    variables = {"TLS_LISTEN": "[::1]:6443", "CLIENT_DIR": "/c", "TLS_DIR": "/t", "ALLOW_TUNNELS": "true"}
    for name, value in (variables | {"ON_DEMAND": "pods, *.apps, *.io"}).items():
        monkeypatch.setenv(f"CACHESVC_{name}", value)
    assert source_of().load() == config


@pytest.mark.parametrize(
    ("flag", "cause"), [("--on-demand=", "is empty"), ("--on-demand=v1/pods", "not a pattern")]
)
def test_bad_pattern_names_its_flag(flag, cause):
    with pytest.raises(ConfigError, match=f"^--on-demand: .*{cause}"):
        source_of(flag).load()


@pytest.mark.parametrize("server", ["https://127.0.0.1:6443", "https://localhost:6443"])
def test_tls_listener_may_not_be_its_own_apiserver(server):
    credentials = Mock(current=Mock(server=server))
    with pytest.raises(
        ConfigError, match=r"the sidecar itself; set KUBERNETES_SERVICE_HOST .* controller alone"
    ):
        Endpoints(source_of("--tls-listen=127.0.0.1:6443").load(), credentials)


def test_reload_applies_tunnels_and_leaves_the_listener_for_the_next_start(tmp_path, caplog):
    (path := tmp_path / "config.yaml").write_text("resources: []")
    source, upstream = source_of(f"--config={path}"), Mock()
    cache = Cache(upstream, source.load())
    fixed = {"tlsListen": "127.0.0.1:0", "clientDir": "/c", "tlsDir": "/t"}

    async def reload():
        reloader = Reloader(source, source.read(), cache)
        path.write_text(json.dumps(fixed | {"allowTunnels": True}))
        reloader.ask()
        running = asyncio.create_task(reloader.run())
        async with asyncio.timeout(10):
            while not (running.done() or caplog.text):
                await asyncio.sleep(0.01)

    asyncio.run(reload())
    assert cache.config.allow_tunnels
    assert (cache.config.tls_listen, cache.config.client_dir, cache.config.tls_dir) == (None,) * 3
    assert all(f"{key} has changed, and takes effect at the next start" in caplog.text for key in fixed)
