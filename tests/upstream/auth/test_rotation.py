import asyncio
import base64
import json
import time
from types import SimpleNamespace

import pytest

from cachesvc import clock
from cachesvc.upstream.auth import rotation as module
from cachesvc.upstream.auth.rotation import RotatingCredentials
from tests.support.identities import Plugin, replace, write_kubeconfig

CLUSTER = {"server": "http://127.0.0.1:1"}


@pytest.fixture
def now(monkeypatch):
    """The rotation's clocks stand still until a test moves them."""
    now = SimpleNamespace(seconds=time.time())
    monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: now.seconds))
    monkeypatch.setattr(clock, "now", lambda: now.seconds)
    return now


@pytest.fixture
def credentials_for(tmp_path, now):
    return lambda user: RotatingCredentials(
        str(write_kubeconfig(tmp_path / "config", CLUSTER, user)), None, {}
    )


@pytest.fixture
def rotate(tmp_path):
    def rotate(credentials, token, cluster=CLUSTER):
        write_kubeconfig(tmp_path / "config", cluster, {"token": token})
        return renew(credentials)

    return rotate


def renew(credentials):
    return asyncio.run(credentials.renew(credentials.current))


def owns(credentials, token):
    return credentials.is_own(f"Bearer {token}".encode())


def jwt(expiry):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": int(expiry)}).encode()).decode().rstrip("=")
    return f"e30.{claims}.signature"


def test_only_the_exact_token_is_its_own(credentials_for):
    credentials = credentials_for({"token": "mine"})
    assert [token for token in ("mine", "min", "mine2", "MINE", "") if owns(credentials, token)] == ["mine"]


@pytest.mark.parametrize(
    ("make", "lifetime"), [(jwt, 3600), (lambda _: "opaque", 600)], ids=["jwt", "opaque"]
)
def test_replaced_token_is_its_own_until_it_expires(credentials_for, rotate, now, make, lifetime):
    old = make(now.seconds + lifetime)
    credentials = credentials_for({"token": old})
    assert rotate(credentials, "new")
    now.seconds += lifetime - 5
    assert owns(credentials, old)
    now.seconds += 10
    assert not owns(credentials, old)
    assert owns(credentials, "new")


def test_reloading_the_same_token_does_not_start_its_expiry(credentials_for, rotate, now):
    credentials = credentials_for({"token": "same"})
    rotate(credentials, "same")
    now.seconds += 86400
    assert owns(credentials, "same")


def test_only_the_latest_tokens_are_remembered(credentials_for, rotate):
    credentials = credentials_for({"token": "0"})
    for number in range(1, 20):
        rotate(credentials, "0" * (number + 1))
    assert [owns(credentials, "0" * length) for length in range(1, 21)] == [False] * 4 + [True] * 16


def test_broken_file_keeps_the_last_credentials_and_is_logged_once(
    credentials_for, rotate, tmp_path, now, caplog
):
    credentials = credentials_for({"token": "good"})
    replace(tmp_path / "config", 'token: "s3cret')
    for _ in range(3):
        assert not renew(credentials)
        now.seconds += 2
    assert credentials.current.authorization == "Bearer good"
    assert caplog.text.count("keeping the previous credentials") == 1
    assert "s3cret" not in caplog.text

    assert rotate(credentials, "mended")
    assert credentials.current.authorization == "Bearer mended"


def test_another_server_is_not_followed(credentials_for, rotate, caplog):
    credentials = credentials_for({"token": "here"})
    assert not rotate(credentials, "there", {"server": "http://127.0.0.1:2"})
    assert (credentials.current.server, credentials.current.authorization) == (
        CLUSTER["server"],
        "Bearer here",
    )
    assert "restart" in caplog.text


def test_changing_current_context_does_not_change_identity(credentials_for, tmp_path):
    credentials = credentials_for({"token": "first"})
    config = json.loads((tmp_path / "config").read_text())
    config["users"].append({"name": "other", "user": {"token": "second"}})
    config["contexts"].append({"name": "other", "context": {"cluster": "only", "user": "other"}})
    replace(tmp_path / "config", json.dumps(config | {"current-context": "other"}))
    renew(credentials)
    assert credentials.current.authorization == "Bearer first"


def test_burst_of_refusals_runs_the_plugin_once(credentials_for, tmp_path):
    plugin = Plugin(tmp_path, token="old")
    credentials = credentials_for(plugin.user)
    plugin.issue(token="new")

    async def burst(refused):
        return await asyncio.gather(*(credentials.renew(refused) for _ in range(20)))

    assert all(asyncio.run(burst(credentials.current)))
    assert not any(asyncio.run(burst(credentials.current)))
    assert (plugin.runs, credentials.current.authorization) == (2, "Bearer new")


def test_plugin_is_run_again_before_its_token_expires(credentials_for, tmp_path, now, monkeypatch):
    monkeypatch.setattr(module, "_RELOAD_INTERVAL", 0.001)
    now.seconds = 86400 - 5
    plugin = Plugin(tmp_path, token="old", expirationTimestamp="1970-01-02T00:00:00Z")
    credentials = credentials_for(plugin.user)
    plugin.issue(token="new")

    async def follow():
        following = asyncio.create_task(credentials.follow())
        async with asyncio.timeout(30):
            while credentials.current.authorization != "Bearer new":
                await asyncio.sleep(0.005)
        following.cancel()

    asyncio.run(follow())
    assert owns(credentials, "old")
    now.seconds += 10
    assert not owns(credentials, "old")
