"""Turns a kubeconfig's context into what a connection needs. The sole importer of `kubernetes`."""

import base64
import contextlib
import math
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, urlsplit

from cachesvc.config.errors import ConfigError
from cachesvc.config.schema import is_loopback
from cachesvc.upstream.auth.addresses import is_host, proxy_of, server_of
from cachesvc.upstream.auth.kubeconfig import KubeContext, Stanza, is_pipe, read_file
from cachesvc.upstream.auth.plugin import run_plugin
from cachesvc.upstream.auth.tls import as_file, certificates_in, present_certificate, verifying_context

_CERTIFICATE_KEYS = {"client-certificate", "client-certificate-data"}


@dataclass(frozen=True)
class Credentials:
    server: str
    authorization: str | None = field(repr=False)
    impersonation: tuple[tuple[str, str], ...]
    tls: ssl.SSLContext
    # Without the client certificate, for requests under another identity.
    anonymous_tls: ssl.SSLContext
    # The cluster's CAs, as PEM. Empty if the system's are trusted.
    authority: bytes
    server_name: str | None
    proxy: str | None = field(repr=False)
    expires: float  # Unix time.

    @property
    def token_for_clients(self) -> str:
        """Empty if there is none, or it impersonates and so could do more than the identity that is lent."""
        scheme, _, token = (self.authorization or "").partition(" ")
        return token if scheme.lower() == "bearer" and not self.impersonation else ""


def load_credentials(context: KubeContext, environ: Mapping[str, str]) -> Credentials:
    """Blocks: it reads files, and may run an exec plugin."""
    try:
        return _load(context, environ)
    except ConfigError as error:
        problem = str(error)
    except OSError as error:
        problem = f"cannot use {error.filename or 'a file'}: {error.strerror}"
    except Exception as error:
        # The library's messages can quote a whole entry, tokens included.
        problem = f"its cluster or user is malformed ({type(error).__name__}); check it with kubectl"
    raise ConfigError(f"{context.origin}: {problem}") from None


def _load(context: KubeContext, environ: Mapping[str, str]) -> Credentials:
    cluster, user = context.cluster | {"server": server_of(context)}, dict(context.user)
    _check_verification(cluster)
    expires = _resolve_user(user, cluster, environ)
    with contextlib.ExitStack() as open_files:
        # The library would write inline keys to disk, and the root file system may be read-only.
        for entry, key in (
            (cluster, "certificate-authority"),
            (user, "client-certificate"),
            (user, "client-key"),
        ):
            if data := entry.pop(f"{key}-data", None):
                entry[key] = open_files.enter_context(as_file(_decoded(data, f"{key}-data")))
            elif key in entry and is_pipe(Path(entry[key])):
                entry[key] = open_files.enter_context(as_file(read_file(Path(entry[key]))))
            elif key in entry:
                Path(entry[key]).open("rb").close()  # The library's error would not name the file.
        identity = _identity_of(cluster, user)
        tls, anonymous_tls = (verifying_context(cluster, identity.ca_file) for _ in range(2))
        authority = Path(identity.ca_file).read_bytes() if identity.ca_file else b""
        if identity.cert_file:
            present_certificate(tls, identity.cert_file, identity.key_file)
    authorization = identity.authorization
    if authorization and not re.fullmatch(r"[ -~]+", authorization := authorization.strip()):
        raise ConfigError("its token holds a line break or another character that a header cannot")
    url = urlsplit(cluster["server"])
    if url.scheme == "http" and not is_loopback(url.hostname or ""):
        authorization = None  # Like kubectl, never send a token over a network in the clear.

    return Credentials(
        server=cluster["server"],
        authorization=authorization,
        impersonation=_impersonation(user),
        tls=tls,
        anonymous_tls=anonymous_tls,
        authority=b"".join(certificates_in(authority)),
        server_name=cluster.get("tls-server-name") if url.scheme == "https" else None,
        proxy=proxy_of(cluster, environ),
        expires=expires or math.inf,
    )


def _resolve_user(user: Stanza, cluster: Stanza, environ: Mapping[str, str]) -> float | None:
    """Leaves only a token, password or certificate in `user`, and returns when they expire."""
    if "tokenFile" in user:
        user["token"] = _token(Path(user.pop("tokenFile")), user.get("token"))
    if "username" in user:
        # The library wants a password too, and encodes as Latin-1 what Go sends as UTF-8.
        for key in ("username", "password"):
            user[key] = str(user.get(key, "")).encode().decode("latin-1")
    if not user.keys() & _CERTIFICATE_KEYS:
        user.pop("client-key", None)
    # The library's own refresh may skip TLS verification, and would use up kubectl's refresh token.
    if provider := user.pop("auth-provider", None):
        if provider.get("name") != "oidc" or not provider.get("config", {}).get("id-token"):
            raise ConfigError(
                "its auth-provider has no OIDC id-token; log in with kubectl, or use an exec plugin"
            )
        user.setdefault("token", provider["config"]["id-token"])
    plugin = user.pop("exec", None)
    if not plugin or user.keys() & {"token", "username", *_CERTIFICATE_KEYS}:
        return None
    issued, expires = run_plugin(plugin, cluster, environ)
    user |= issued
    return expires


def _token(file: Path, inline: str | None) -> str:
    """kubectl prefers the file, which may be rotated, and does without it if there is an inline token."""
    try:
        token = read_file(file).decode().strip() or inline
    except OSError:
        if not (token := inline):
            raise
    if not token:
        raise ConfigError("its token file is empty")
    return token


def _decoded(data: str, key: str) -> bytes:
    try:
        if "-----BEGIN" not in str(data):
            return base64.b64decode(data)
    except (ValueError, TypeError):
        pass
    raise ConfigError(f"its {key} is not valid base64; encode the whole PEM file")


def _check_verification(cluster: Stanza) -> None:
    insecure = cluster.get("insecure-skip-tls-verify", False)
    if not isinstance(insecure, bool):
        raise ConfigError("insecure-skip-tls-verify must be true or false, without quotes")
    if insecure and cluster.keys() & {"certificate-authority", "certificate-authority-data"}:
        raise ConfigError("insecure-skip-tls-verify contradicts certificate-authority; remove one of them")
    if "tls-server-name" in cluster and not is_host(cluster["tls-server-name"]):
        raise ConfigError("its tls-server-name is not a host name")


def _impersonation(user: Stanza) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-User", user["as"])] if "as" in user else []
    headers += [("Impersonate-Uid", user["as-uid"])] if "as-uid" in user else []
    headers += [("Impersonate-Group", group) for group in user.get("as-groups", ())]
    for key, values in user.get("as-user-extra", {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values or ()]
    if any(re.search(r"[\x00-\x08\n-\x1f\x7f]", str(value)) for _, value in headers):
        raise ConfigError("what it impersonates holds a line break or another character that a header cannot")
    return tuple((name, str(value)) for name, value in headers)


@dataclass(frozen=True)
class _Identity:
    ca_file: str | None
    authorization: str | None = field(repr=False)
    cert_file: str | None = None
    key_file: str | None = None


def _identity_of(cluster: Stanza, user: Stanza) -> _Identity:
    """Certificates and keys must be named by path, and tokens given inline."""
    if user.keys() == {"token"} and isinstance(user["token"], str):
        # As every pod has it. This leaves the library nothing to work out, and importing it takes 9 MiB.
        ca_file = cluster.get("certificate-authority") if cluster["server"].startswith("https") else None
        return _Identity(ca_file, f"Bearer {user['token']}")

    from kubernetes.client import Configuration
    from kubernetes.config.kube_config import KubeConfigLoader

    loaded = Configuration()
    KubeConfigLoader(_single_context(cluster, user)).load_and_set(loaded)
    authorization = loaded.get_api_key_with_prefix("BearerToken", alias="authorization")
    return _Identity(loaded.ssl_ca_cert, authorization, loaded.cert_file, loaded.key_file)


def _single_context(cluster: Stanza, user: Stanza) -> Stanza:
    return {
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": cluster}],
        "users": [{"name": "only", "user": user}],
    }
