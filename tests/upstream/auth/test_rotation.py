import asyncio
import base64
import contextlib
import json
import os
import threading
import time
import uuid
from types import SimpleNamespace

import pytest

from cachesvc import clock
from cachesvc.upstream.auth import rotation as module
from cachesvc.upstream.auth.rotation import RotatingCredentials, unexpired
from tests.support.identities import Plugin, replace, write_kubeconfig
from tests.support.pki import Authority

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


def test_token_is_its_own_through_any_number_of_rotations(credentials_for, rotate, now):
    tokens = [jwt(now.seconds + 86400 + number) for number in range(40)]
    credentials = credentials_for({"token": tokens[0]})
    for token in tokens[1:]:
        rotate(credentials, token)
    assert all(owns(credentials, token) for token in tokens)


def test_a_year_of_a_pods_tokens_fits_and_beyond_that_the_first_to_expire_go(now):
    year = 365 * 86400
    pod = {b"%d" % made: now.seconds + year - made for made in range(0, year, 48 * 60)}
    assert unexpired(pod | {b"expired": now.seconds}) == pod
    flood = {b"short%d" % number: now.seconds + 1 for number in range(20_000)}
    kept = unexpired(pod | flood)
    assert (len(kept), pod.items() <= kept.items()) == (16_384, True)


@pytest.mark.parametrize("fate", ["deleted", "broken"])
def test_plugin_still_runs_when_the_kubeconfig_is_of_no_more_use(credentials_for, tmp_path, fate):
    plugin = Plugin(tmp_path, token="old")
    credentials = credentials_for(plugin.user)
    (path := tmp_path / "config").unlink()
    if fate == "broken":
        path.write_text("{")
    plugin.issue(token="new")
    assert renew(credentials)
    assert (credentials.current.server, credentials.current.authorization) == (
        CLUSTER["server"],
        "Bearer new",
    )


@pytest.fixture(params=["anonymous", "named"])
def pipe_of(request, tmp_path):
    """Gives the path of a pipe that holds the text once."""
    with contextlib.ExitStack() as stack:

        def pipe_of(text):
            if request.param == "named":
                os.mkfifo(path := tmp_path / uuid.uuid4().hex)
                threading.Thread(target=path.write_text, args=[text], daemon=True).start()
                return str(path)
            reading, writing = os.pipe()
            stack.callback(os.close, reading)
            os.write(writing, text.encode())
            os.close(writing)
            return f"/dev/fd/{reading}"

        yield pipe_of


@pytest.mark.timeout(60)
def test_plugin_runs_again_though_the_kubeconfig_and_the_ca_came_through_pipes(tmp_path, pipe_of, caplog):
    plugin, authority = Plugin(tmp_path, token="old"), Authority().pem
    plugin.user["exec"]["provideClusterInfo"] = True
    cluster = {"server": "https://127.0.0.1:1", "certificate-authority": pipe_of(authority)}
    kubeconfig = pipe_of(write_kubeconfig(tmp_path / "config", cluster, plugin.user).read_text())
    credentials = RotatingCredentials(kubeconfig, None, {})
    plugin.issue(token="new")
    assert renew(credentials)
    assert (credentials.current.authorization, credentials.current.authority) == (
        "Bearer new",
        authority.encode(),
    )
    assert caplog.text == ""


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
