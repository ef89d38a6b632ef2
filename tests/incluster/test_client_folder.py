import asyncio
import base64
import json
import os
import time

import pytest

from cachesvc.config.errors import ConfigError
from cachesvc.incluster import client_folder
from cachesvc.incluster.client_folder import ClientFolder
from cachesvc.upstream.auth.rotation import RotatingCredentials
from tests.support.identities import replace, write_kubeconfig
from tests.support.pki import Authority

OURS = b"the sidecar's CA\n"


class Pod:
    """Its folders last, while its sidecar may start again."""

    def __init__(self, root):
        self.root, self.folder, self.private = root, root / "client", root / "tls"
        self.private.mkdir()
        self.cluster = {"server": "https://127.0.0.1:1", "certificate-authority": str(root / "ca.crt")}
        replace(root / "ca.crt", Authority().pem)

    def start(self, is_shared=True, **user):
        self.credentials = RotatingCredentials(str(self.configure(user)), None, {})
        self.keeper = ClientFolder(self.folder, self.private, OURS, self.credentials, is_shared)
        return self.read("token")

    def configure(self, user):
        return write_kubeconfig(self.root / "config", self.cluster, user)

    def rotate(self, token, *steps):
        """Each step is repeated until it is true."""

        async def follow():
            following = asyncio.create_task(self.keeper.follow())
            self.configure({"token": token})
            await self.credentials.renew(self.credentials.current)
            async with asyncio.timeout(30):
                for step in (*steps, lambda: self.read("token") == token):
                    while not step():
                        await asyncio.sleep(0.002)
            following.cancel()

        asyncio.run(follow())

    def read(self, name):
        return (self.folder / name).read_text()

    def owns(self, *tokens):
        return [self.credentials.is_own(f"bearer {token}".encode()) for token in tokens]


@pytest.fixture
def pod(tmp_path):
    return Pod(tmp_path)


@pytest.fixture
def skip_ahead(monkeypatch):
    started = time.time()
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: started + seconds)


def jwt(lifetime):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": time.time() + lifetime}).encode()).decode()
    return f"e30.{claims.rstrip('=')}.signature"


def test_another_user_can_read_the_three_files_whatever_the_umask(pod):
    umask = os.umask(0o077)
    try:
        pod.start(token="real")
    finally:
        os.umask(umask)
    assert pod.folder.stat().st_mode & 0o777 == 0o755
    assert {each.name: (each.stat().st_mode & 0o777, each.read_text()) for each in pod.folder.iterdir()} == {
        "token": (0o644, "real"),
        "namespace": (0o644, "default"),
        "ca.crt": (0o644, OURS.decode() + (pod.root / "ca.crt").read_text()),
    }


def test_token_is_the_owners_alone_unless_every_user_may_connect(pod):
    pod.start(token="real")
    pod.start(is_shared=False, token="real")
    assert (pod.folder / "token").stat().st_mode & 0o777 == 0o600
    pod.rotate("new")
    assert (pod.folder / "token").stat().st_mode & 0o777 == 0o600


def test_first_token_counts_after_many_rotations_and_a_restart(pod):
    first = pod.start(token=jwt(365 * 86400))
    for number in range(20):
        pod.start(token=jwt(365 * 86400 + number))
    assert pod.owns(first) == [True]


def test_rotated_ca_is_followed_without_a_key_that_its_file_holds(pod):
    pod.start(token="old")
    renewed = Authority()
    replace(pod.root / "ca.crt", renewed.server("localhost").key + renewed.pem)
    pod.rotate("new")
    assert pod.read("ca.crt") == OURS.decode() + renewed.pem


@pytest.mark.parametrize("user", [{}, {"username": "u", "password": "p"}, {"token": "real", "as": "less"}])
def test_without_a_token_to_give_a_random_one_counts_for_good(pod, user, skip_ahead):
    token = pod.start(**user)
    assert len(token) > 40
    skip_ahead(86400)
    assert pod.start(**user) == token
    assert pod.owns(token, token[:-1]) == [True, False]


@pytest.mark.parametrize(("make", "lifetime"), [(jwt, 3600), (lambda _: "opaque", 600)])
@pytest.mark.parametrize("rotates_while_up", [True, False])
def test_previous_token_counts_after_restarts_until_it_expires(
    pod, skip_ahead, make, lifetime, rotates_while_up
):
    old = pod.start(token=make(lifetime))
    if rotates_while_up:
        pod.rotate("new")
    pod.start(token="new")
    skip_ahead(lifetime - 60)
    pod.start(token="new")
    assert pod.owns(old, "new") == [True, True]
    skip_ahead(lifetime + 60)
    assert pod.owns(old, "new") == [False, True]
    assert not any(old in each.read_text() for each in pod.private.iterdir())


def test_token_that_someone_else_left_in_the_folder_never_counts(pod):
    pod.start(token="real")
    replace(pod.folder / "token", "planted")
    assert pod.start(token="real") == "real"
    assert pod.owns("planted") == [False]


def test_token_for_another_cluster_never_counts(pod):
    pod.start(token="there")
    pod.cluster["server"] = "https://127.0.0.1:2"
    pod.start(token="here")
    assert pod.owns("there") == [False]


@pytest.mark.parametrize("damage", ["", '{"given": ', '{"given": {"?": "never"}}', "[]"])
def test_damaged_record_is_started_again(pod, damage):
    pod.start()
    (record,) = pod.private.iterdir()
    record.write_text(damage)
    assert pod.start() == pod.start()


def test_failed_write_is_logged_and_retried(pod, caplog, monkeypatch):
    monkeypatch.setattr(client_folder, "_RETRY_INTERVAL", 0.001)
    pod.start(token="old")
    away = pod.folder.rename(pod.root / "away")
    pod.rotate("new", lambda: "clientDir: cannot use" in caplog.text, lambda: away.rename(pod.folder))
    assert caplog.text.count("will retry") == 1


def test_sidecars_own_credentials_are_never_overwritten(pod):
    pod.folder = pod.root / "link"
    (account := pod.root / "account").mkdir()
    pod.folder.symlink_to(account)
    replace(account / "token", "real\n")
    with pytest.raises(ConfigError, match="its own credential"):
        pod.start(tokenFile=str(account / "token"))
    assert [each.read_text() for each in account.iterdir()] == ["real\n"]


@pytest.mark.parametrize("link", ["clientDir", "tlsDir"])
def test_link_cannot_bring_the_key_into_the_folder(pod, link):
    if link == "clientDir":
        pod.folder.symlink_to(pod.private)
    else:
        pod.private.rename(pod.folder)
        pod.private.symlink_to(pod.folder)
    with pytest.raises(ConfigError, match="holds tlsDir"):
        pod.start(token="real")


def test_other_files_of_the_pods_volume_reach_clients_and_are_followed(pod):
    account = pod.root / "account"

    def project(version):
        """As the kubelet does."""
        (account / version / "more").mkdir(parents=True)
        for name in ("token", "service-ca.crt", "more/token"):
            (account / version / name).write_text(version)
        (account / version / "ca.crt").write_bytes((pod.root / "ca.crt").read_bytes())
        (account / "next").symlink_to(version)
        (account / "next").replace(account / "..data")

    project("first")
    for name in ("token", "ca.crt"):
        (account / name).symlink_to(f"..data/{name}")
    (account / "stray").write_text("not the kubelet's")
    environ = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "CACHESVC_SERVICE_ACCOUNT_DIR": str(account)}
    pod.credentials = RotatingCredentials(None, None, environ)
    pod.keeper = ClientFolder(pod.folder, pod.private, OURS, pod.credentials, True)
    assert (pod.read("service-ca.crt"), pod.read("more/token")) == ("first", "first")
    assert pod.read("ca.crt").startswith(OURS.decode()) and not (pod.folder / "stray").exists()
    project("second")
    pod.rotate("second", lambda: pod.read("service-ca.crt") == pod.read("more/token") == "second")
