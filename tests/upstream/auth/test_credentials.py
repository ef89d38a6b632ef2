"""Nothing here connects."""

import contextlib
import os
import ssl
import tempfile

import pytest
from cryptography.hazmat.primitives import serialization

from cachesvc.config.errors import ConfigError
from cachesvc.upstream.auth.credentials import load_credentials
from cachesvc.upstream.auth.kubeconfig import KubeContext
from tests.support.identities import Plugin
from tests.support.pki import Authority, as_data

CA = Authority()


def load(cluster=None, user=None, environ=None):
    cluster = {"server": "https://127.0.0.1:1", "certificate-authority-data": as_data(CA.pem)} | (
        cluster or {}
    )
    cluster = {key: value for key, value in cluster.items() if value is not None}
    return load_credentials(KubeContext("kubeconfig", "only", cluster, user or {}), environ or {})


def shake_hands(client, server, name):
    to_client, to_server = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = [
        client.wrap_bio(to_client, to_server, server_hostname=name),
        server.wrap_bio(to_server, to_client, True),
    ]
    for end in ends * 3:
        with contextlib.suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return ends[0].getpeercert()


def test_token_file_is_trimmed_and_beats_an_inline_token(tmp_path):
    (tmp_path / "token").write_text("from-file\n")
    user = {"token": "inline", "tokenFile": str(tmp_path / "token")}
    assert load(user=user).authorization == "Bearer from-file"


@pytest.mark.parametrize("path", ["/nonexistent/token", os.devnull])
def test_inline_token_stands_in_for_a_token_file_that_gives_none(path):
    assert load(user={"token": "inline", "tokenFile": path}).authorization == "Bearer inline"


def test_key_without_a_certificate_is_not_opened():
    assert load(user={"token": "t", "client-key": "/nonexistent/key"}).authorization == "Bearer t"


def test_username_needs_no_password_and_is_sent_as_utf8():
    assert load(user={"username": "é"}).authorization == f"Basic {as_data('é:')}"


@pytest.mark.parametrize(
    ("server", "ca", "user", "expected"),
    [
        ("localhost:8001", None, {"token": "t"}, "http://localhost:8001"),
        ("cluster.test:8001", None, {}, "http://cluster.test:8001"),
        ("cluster.test", None, {"token": "t"}, "https://cluster.test"),
        ("localhost:6443", as_data(CA.pem), {}, "https://localhost:6443"),
        ("https://cluster.test/prefix?a=b#c", None, {}, "https://cluster.test/prefix"),
    ],
    ids=["loopback", "anonymous", "token", "ca", "query"],
)
def test_server_is_completed_and_trimmed(server, ca, user, expected):
    assert load({"server": server, "certificate-authority-data": ca}, user).server == expected


def encrypted(pair):
    key = serialization.load_pem_private_key(pair.key.encode(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    pem = key.private_bytes(*form, serialization.BestAvailableEncryption(b"s3cret"))
    return pair.inline | {"client-key-data": as_data(pem.decode())}


def test_password_becomes_basic_authentication():
    assert load(user={"username": "a", "password": "b"}).authorization == "Basic YTpi"


@pytest.mark.parametrize(
    "user",
    [{"token": "t"}, {"username": "a", "password": "b"}, CA.client("a").inline],
    ids=["token", "password", "certificate"],
)
def test_plugin_is_not_run_beside_other_credentials(tmp_path, user):
    plugin = Plugin(tmp_path, token="issued")
    assert load(user=plugin.user | user).authorization != "Bearer issued"
    assert plugin.runs == 0


def test_oidc_provider_gives_its_id_token_as_it_is():
    provider = {"name": "oidc", "config": {"id-token": "e30.e30.s", "refresh-token": "r"}}
    assert load(user={"auth-provider": provider}).authorization == "Bearer e30.e30.s"


def test_token_never_crosses_a_network_in_the_clear():
    assert load({"server": "http://cluster.test"}, {"token": "t"}).authorization is None


def test_secrets_stay_out_of_the_repr():
    assert "s3cret" not in repr(load({"proxy-url": "http://a:s3cret@127.0.0.1:1"}, {"token": "s3cret"}))


def test_impersonation_becomes_headers():
    user = {"as": "a", "as-uid": "1", "as-groups": ["g", "h"], "as-user-extra": {"x.test/k": ["v"]}}
    assert sorted(load(user=user).impersonation) == [
        ("Impersonate-Extra-x.test%2Fk", "v"),
        ("Impersonate-Group", "g"),
        ("Impersonate-Group", "h"),
        ("Impersonate-Uid", "1"),
        ("Impersonate-User", "a"),
    ]


def test_proxy_url_beats_the_environment():
    environ = {"HTTPS_PROXY": "http://127.0.0.1:2", "NO_PROXY": "*"}
    assert load({"proxy-url": "http://127.0.0.1:3"}, environ=environ).proxy == "http://127.0.0.1:3"


def test_ca_that_fails_strict_checks_is_trusted(tmp_path):
    server = CA.server("cluster.test").serve(tmp_path)
    strict = ssl.create_default_context(cadata=CA.pem)
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(strict, server, "cluster.test")
    assert shake_hands(load().tls, server, "cluster.test")


def test_intermediate_ca_is_trusted_without_its_root(tmp_path):
    intermediate = Authority(parent=CA)
    credentials = load({"certificate-authority-data": as_data(intermediate.pem)})
    assert shake_hands(credentials.tls, intermediate.server("cluster.test").serve(tmp_path), "cluster.test")


@pytest.mark.parametrize("context", ["tls", "anonymous_tls"])
@pytest.mark.parametrize(("issuer", "name"), [(Authority(), "cluster.test"), (CA, "other.test")])
def test_chain_and_name_are_verified(tmp_path, context, issuer, name):
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(getattr(load(), context), issuer.server(name).serve(tmp_path), "cluster.test")


def test_verification_is_skipped_when_asked(tmp_path):
    credentials = load({"insecure-skip-tls-verify": True, "certificate-authority-data": None})
    assert shake_hands(credentials.tls, CA.server("other.test").serve(tmp_path), "cluster.test") == {}


def test_service_account_needs_no_writable_folder(tmp_path, monkeypatch):
    (tmp_path / "token").write_text("t")
    (tmp_path / "ca.crt").write_text(CA.pem)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    cluster = {"certificate-authority": str(tmp_path / "ca.crt"), "certificate-authority-data": None}
    assert load(cluster, {"tokenFile": str(tmp_path / "token")}).authorization == "Bearer t"


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="needs files in memory")
def test_inline_key_needs_no_writable_folder(tmp_path, monkeypatch):
    server = CA.server("cluster.test").serve(tmp_path)
    server.load_verify_locations(cadata=CA.pem)
    server.verify_mode = ssl.CERT_REQUIRED
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert shake_hands(load(user=CA.client("a").inline).tls, server, "cluster.test")


@pytest.mark.parametrize(
    ("cluster", "user", "cause"),
    [
        ({"server": None}, {}, "no usable server"),
        ({"server": "ftp://127.0.0.1"}, {}, "no usable server"),
        ({"server": "https://127.0.0.1:port"}, {}, "no usable server"),
        ({"server": "https://a:s3cret@127.0.0.1"}, {}, "no usable server"),
        ({"certificate-authority-data": as_data("s3cret")}, {}, "not valid PEM"),
        ({"insecure-skip-tls-verify": "false"}, {}, "insecure-skip-tls-verify"),
        ({"insecure-skip-tls-verify": True}, {}, "insecure-skip-tls-verify"),
        ({"proxy-url": "socks5://a:s3cret@127.0.0.1:1"}, {}, "prox"),
        ({"proxy-url": "http://a:s3cret@127.0.0.1:port"}, {}, "prox"),
        ({"proxy-url": "s3cret:x@127.0.0.1:1"}, {}, "prox"),
        ({}, {"token": "s3cret\nmore"}, "line break"),
        ({}, {"tokenFile": "/nonexistent/token"}, "/nonexistent/token: No such file"),
        ({}, {"tokenFile": os.devnull}, "token file is empty"),
        ({}, CA.client("a").inline | {"client-key-data": as_data(CA.client("b").key)}, "do not match"),
        ({}, {"client-certificate-data": "s3cret"}, "malformed|not valid"),
        ({}, CA.client("a", rsa_bits=1024).inline, "client key is too short; an RSA key needs 2048 bits"),
        ({}, encrypted(CA.client("a")), "client key is encrypted"),
        ({}, {"client-certificate-data": as_data(CA.client("a").certificate)}, "has no client-key"),
        ({}, CA.client("a").inline | {"client-key-data": as_data("s3cret")}, "key is not valid PEM"),
        ({"certificate-authority-data": CA.pem}, {}, "certificate-authority-data is not valid base64"),
        ({"server": "https://cluster..test"}, {}, "no usable server"),
        ({"tls-server-name": ".cluster.test"}, {}, "tls-server-name is not a host name"),
        ({}, {"as": "s3cret\n"}, "impersonates holds a line break"),
        ({}, {"exec": {"args": ["s3cret"]}}, "malformed"),
        ({}, {"auth-provider": {"name": "azure", "config": {"access-token": "s3cret"}}}, "exec plugin"),
    ],
)
def test_unusable_entry_is_refused_with_its_cause_and_no_secret(cluster, user, cause):
    with pytest.raises(ConfigError, match=cause) as refusal:
        load(cluster, user)
    assert "s3cret" not in str(refusal.value)
