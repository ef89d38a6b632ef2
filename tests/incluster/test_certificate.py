import os
import ssl
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store

from cachesvc.config.errors import ConfigError
from cachesvc.incluster import certificate, files
from cachesvc.incluster.certificate import load_or_issue
from cachesvc.incluster.issuer import issue

HOST = "127.0.0.1"


def issued(days_ago=0, host=HOST):
    return issue([host], datetime.now(UTC) - timedelta(days=days_ago))


def with_another_key(pem):
    marker = b"-----BEGIN CERTIFICATE"
    return issued().partition(marker)[0] + pem[pem.index(marker) :]


@pytest.fixture
def in_process(monkeypatch):
    """Spares the test a child process."""
    monkeypatch.setattr(certificate, "_issue", lambda hosts: issue(hosts, datetime.now(UTC)))


@pytest.fixture
def default_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(files.tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"cachesvc-tls-{os.geteuid()}"


def test_certificate_passes_a_strict_verifier_for_ten_years_and_only_its_own_key_is_kept(tmp_path):
    authority = x509.load_pem_x509_certificate(load_or_issue(tmp_path, HOST).authority)
    (stored,) = tmp_path.iterdir()
    assert stored.stat().st_mode & 0o777 == 0o600
    assert stored.read_bytes().count(b"BEGIN PRIVATE KEY") == 1
    serving = x509.load_pem_x509_certificate(stored.read_bytes())
    for days in (-0.5, 3650):
        policy = PolicyBuilder().store(Store([authority])).time(datetime.now(UTC) + timedelta(days=days))
        for name in ("localhost", "kubernetes.default.svc"):
            assert policy.build_server_verifier(x509.DNSName(name)).verify(serving, [])


def test_sidecars_that_start_together_or_later_have_one_certificate(tmp_path, in_process):
    with ThreadPoolExecutor() as pool:
        together = list(pool.map(load_or_issue, [tmp_path] * 4, (HOST, "::1", "LocalHost", "")))
    assert {each.authority for each in together} == {load_or_issue(tmp_path, "0.0.0.0").authority}


@pytest.mark.parametrize("host", ["127.0.0.2", "cache.example.com", "fd00::1"])
def test_another_listen_host_gets_its_name_and_leaves_other_files_alone(tmp_path, in_process, host):
    (tmp_path / "tls.key").write_text("someone else's")
    usual = load_or_issue(tmp_path, HOST).authority
    client = ssl.create_default_context(cadata=(other := load_or_issue(tmp_path, host)).authority.decode())
    certificate._shake_hands(client, other.context, host)
    assert load_or_issue(tmp_path, HOST).authority == usual
    assert (tmp_path / "tls.key").read_text() == "someone else's"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"", "needs a key"),
        (lambda: issued()[:-100], "needs a key"),
        (lambda: issued().replace(b"\nMII", b"\n\xffII"), "damaged"),
        (lambda: with_another_key(issued()), "damaged"),
        (lambda: issued(days_ago=4000), "expired"),
        (lambda: issued(days_ago=-5), "not yet valid"),
        (lambda: issued(host="other.example.com"), "mismatch"),
    ],
)
def test_unusable_certificate_is_replaced_and_kept(tmp_path, in_process, caplog, content, cause):
    (tmp_path / "cachesvc.pem").write_bytes(unusable := content())
    assert load_or_issue(tmp_path, HOST).authority == load_or_issue(tmp_path, HOST).authority
    assert [each.read_bytes() for each in tmp_path.glob("*.old")] == [unusable]
    assert cause in caplog.text


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_what_is_no_file_is_refused_and_left(tmp_path, make):
    make(tmp_path / "cachesvc.pem")
    with pytest.raises(ConfigError, match=r"tlsDir: .*cachesvc.pem is not a file"):
        load_or_issue(tmp_path, HOST)
    assert os.listdir(tmp_path) == ["cachesvc.pem"]  # noqa: PTH208


def test_another_users_key_is_never_served(tmp_path, monkeypatch):
    (planted := tmp_path / "cachesvc.pem").write_bytes(issued())
    if os.geteuid() == 0:
        os.chown(planted, 12345, -1)
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    with pytest.raises(ConfigError, match="not a file of this user's"):
        load_or_issue(tmp_path, HOST)


def test_failure_to_issue_names_its_cause(tmp_path, monkeypatch):
    (broken := tmp_path / "issuer.py").write_text("import no_such_library")
    monkeypatch.setattr(certificate, "_ISSUER", broken)
    with pytest.raises(ConfigError, match=r"tlsListen: cannot make a certificate: .*no_such_library"):
        load_or_issue(tmp_path, HOST)


def test_default_folder_is_private(default_folder):
    default_folder.mkdir(0o755)
    assert files.private_folder(None) == default_folder
    assert default_folder.stat().st_mode & 0o777 == 0o700


def test_default_folder_may_not_be_a_link(default_folder, tmp_path):
    default_folder.symlink_to(tmp_path)
    with pytest.raises(ConfigError, match="not a folder of this user's"):
        files.private_folder(None)


def test_default_folder_may_not_be_another_users(default_folder, monkeypatch):
    default_folder.with_name("cachesvc-tls-54321").mkdir(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    with pytest.raises(ConfigError, match="not a folder of this user's"):
        files.private_folder(None)


def test_file_in_place_of_the_folder_is_named(tmp_path):
    (tmp_path / "tls").touch()
    with pytest.raises(ConfigError, match=r"tlsDir: cannot use .*tls: it is not a folder"):
        files.private_folder(tmp_path / "tls")
