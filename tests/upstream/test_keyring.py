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
    """The keyring's clocks stand still until a test moves them."""
    now = SimpleNamespace(seconds=time.time())
    monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: now.seconds))
    monkeypatch.setattr(clock, "now", lambda: now.seconds)
    return now


@pytest.fixture
def keyring_for(tmp_path, now):
    return lambda user: RotatingCredentials(
        str(write_kubeconfig(tmp_path / "config", CLUSTER, user)), None, {}
    )


@pytest.fixture
def rotate(tmp_path):
    def rotate(keyring, token, cluster=CLUSTER):
        write_kubeconfig(tmp_path / "config", cluster, {"token": token})
        return renew(keyring)

    return rotate


def renew(keyring):
    return asyncio.run(keyring.renew(keyring.current))


def owns(keyring, token):
    return keyring.is_own(f"Bearer {token}".encode())


def jwt(expiry):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": int(expiry)}).encode()).decode().rstrip("=")
    return f"e30.{claims}.signature"


def test_only_the_exact_token_is_its_own(keyring_for):
    keyring = keyring_for({"token": "mine"})
    assert [token for token in ("mine", "min", "mine2", "MINE", "") if owns(keyring, token)] == ["mine"]


@pytest.mark.parametrize(
    ("make", "lifetime"), [(jwt, 3600), (lambda _: "opaque", 600)], ids=["jwt", "opaque"]
)
def test_replaced_token_is_its_own_until_it_expires(keyring_for, rotate, now, make, lifetime):
    old = make(now.seconds + lifetime)
    keyring = keyring_for({"token": old})
    assert rotate(keyring, "new")
    now.seconds += lifetime - 5
    assert owns(keyring, old)
    now.seconds += 10
    assert not owns(keyring, old)
    assert owns(keyring, "new")


def test_reloading_the_same_token_does_not_start_its_expiry(keyring_for, rotate, now):
    keyring = keyring_for({"token": "same"})
    rotate(keyring, "same")
    now.seconds += 86400
    assert owns(keyring, "same")


def test_only_the_latest_tokens_are_remembered(keyring_for, rotate):
    keyring = keyring_for({"token": "0"})
    for number in range(1, 20):
        rotate(keyring, "0" * (number + 1))
    assert [owns(keyring, "0" * length) for length in range(1, 21)] == [False] * 4 + [True] * 16


def test_broken_file_keeps_the_last_credentials_and_is_logged_once(
    keyring_for, rotate, tmp_path, now, caplog
):
    keyring = keyring_for({"token": "good"})
    replace(tmp_path / "config", 'token: "s3cret')
    for _ in range(3):
        assert not renew(keyring)
        now.seconds += 2
    assert keyring.current.authorization == "Bearer good"
    assert caplog.text.count("keeping the previous credentials") == 1
    assert "s3cret" not in caplog.text

    assert rotate(keyring, "mended")
    assert keyring.current.authorization == "Bearer mended"


def test_another_server_is_not_followed(keyring_for, rotate, caplog):
    keyring = keyring_for({"token": "here"})
    assert not rotate(keyring, "there", {"server": "http://127.0.0.1:2"})
    assert (keyring.current.server, keyring.current.authorization) == (CLUSTER["server"], "Bearer here")
    assert "restart" in caplog.text


def test_changing_current_context_does_not_change_identity(keyring_for, tmp_path):
    keyring = keyring_for({"token": "first"})
    config = json.loads((tmp_path / "config").read_text())
    config["users"].append({"name": "other", "user": {"token": "second"}})
    config["contexts"].append({"name": "other", "context": {"cluster": "only", "user": "other"}})
    replace(tmp_path / "config", json.dumps(config | {"current-context": "other"}))
    renew(keyring)
    assert keyring.current.authorization == "Bearer first"


def test_burst_of_refusals_runs_the_plugin_once(keyring_for, tmp_path):
    plugin = Plugin(tmp_path, token="old")
    keyring = keyring_for(plugin.user)
    plugin.issue(token="new")

    async def burst(refused):
        return await asyncio.gather(*(keyring.renew(refused) for _ in range(20)))

    assert all(asyncio.run(burst(keyring.current)))
    assert not any(asyncio.run(burst(keyring.current)))
    assert (plugin.runs, keyring.current.authorization) == (2, "Bearer new")


def test_plugin_is_run_again_before_its_token_expires(keyring_for, tmp_path, now, monkeypatch):
    monkeypatch.setattr(module, "_RELOAD_INTERVAL", 0.001)
    now.seconds = 86400 - 5
    plugin = Plugin(tmp_path, token="old", expirationTimestamp="1970-01-02T00:00:00Z")
    keyring = keyring_for(plugin.user)
    plugin.issue(token="new")

    async def follow():
        following = asyncio.create_task(keyring.follow())
        async with asyncio.timeout(30):
            while keyring.current.authorization != "Bearer new":
                await asyncio.sleep(0.005)
        following.cancel()

    asyncio.run(follow())
    assert owns(keyring, "old")
    now.seconds += 10
    assert not owns(keyring, "old")
