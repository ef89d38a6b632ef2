"""Turns a kubeconfig selection into what a connection needs. The sole importer of `kubernetes`."""

import base64
import contextlib
import math
import os
import re
import ssl
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from kubernetes.client import Configuration
from kubernetes.config.kube_config import KubeConfigLoader

from cachesvc.config.errors import ConfigError
from cachesvc.config.schema import is_loopback
from cachesvc.upstream.kubeconfig import Entry, Selection
from cachesvc.upstream.plugin import run_plugin
from cachesvc.upstream.proxies import proxy_for


@dataclass(frozen=True)
class Credentials:
    server: str
    authorization: str | None = field(repr=False)
    impersonation: tuple[tuple[str, str], ...]
    tls: ssl.SSLContext
    # Without the client certificate, for requests under another identity.
    anonymous_tls: ssl.SSLContext
    server_name: str | None
    proxy: str | None = field(repr=False)
    expires: float  # Unix time.


def load_credentials(selection: Selection, environ: Mapping[str, str]) -> Credentials:
    """Blocks: it reads files, and may run an exec plugin."""
    try:
        return _load(selection, environ)
    except ConfigError as error:
        problem = str(error)
    except ssl.SSLError as error:
        problem = (
            f"a certificate or key is not valid PEM, or they do not match ({error.reason or 'unreadable'})"
        )
    except OSError as error:
        problem = f"cannot use {error.filename or 'a file'}: {error.strerror}"
    except Exception as error:
        # The library's messages can quote a whole entry, tokens included.
        problem = f"its cluster or user is malformed ({type(error).__name__}); check it with kubectl"
    raise ConfigError(f"{selection.origin}: {problem}") from None


def _load(selection: Selection, environ: Mapping[str, str]) -> Credentials:
    cluster, user = selection.cluster | {"server": _server(selection.cluster)}, dict(selection.user)
    for path in selection.files[len(selection.kubeconfigs) :]:
        path.open("rb").close()
    _check_verification(cluster)
    expires = _resolve_user(user, cluster, environ)
    settings = Configuration()
    with contextlib.ExitStack() as open_files:
        # The library would write inline keys to disk, and the root file system may be read-only.
        for entry, key in (
            (cluster, "certificate-authority"),
            (user, "client-certificate"),
            (user, "client-key"),
        ):
            if data := entry.pop(f"{key}-data", None):
                entry[key] = open_files.enter_context(_as_file(base64.b64decode(data)))
        KubeConfigLoader(_single_context(cluster, user)).load_and_set(settings)
        tls, anonymous_tls = _tls(settings), _tls(settings)
        if settings.cert_file:
            tls.load_cert_chain(settings.cert_file, settings.key_file, password="")
    authorization = settings.get_api_key_with_prefix("BearerToken", alias="authorization")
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
        server_name=cluster.get("tls-server-name") if url.scheme == "https" else None,
        proxy=_proxy(cluster, environ),
        expires=expires or math.inf,
    )


def _resolve_user(user: Entry, cluster: Entry, environ: Mapping[str, str]) -> float | None:
    """Leaves only a token, password or certificate in `user`, and returns when they expire."""
    if "tokenFile" in user:
        # kubectl prefers the file, which may be rotated, and trims it. The library does neither.
        user["token"] = Path(user.pop("tokenFile")).read_text().strip()
        if not user["token"]:
            raise ConfigError("its token file is empty")
    # The library's own refresh may skip TLS verification, and would use up kubectl's refresh token.
    if provider := user.pop("auth-provider", None):
        if provider.get("name") != "oidc" or not provider.get("config", {}).get("id-token"):
            raise ConfigError(
                "its auth-provider has no OIDC id-token; log in with kubectl, or use an exec plugin"
            )
        user.setdefault("token", provider["config"]["id-token"])
    plugin = user.pop("exec", None)
    if not plugin or user.keys() & {"token", "username", "client-certificate", "client-certificate-data"}:
        return None
    issued, expires = run_plugin(plugin, cluster, environ)
    user |= issued
    return expires


def _check_verification(cluster: Entry) -> None:
    insecure = cluster.get("insecure-skip-tls-verify", False)
    if not isinstance(insecure, bool):
        raise ConfigError("insecure-skip-tls-verify must be true or false, without quotes")
    if insecure and cluster.keys() & {"certificate-authority", "certificate-authority-data"}:
        raise ConfigError("insecure-skip-tls-verify contradicts certificate-authority; remove one of them")


@contextlib.contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """A path, which is all that `ssl` takes. On Linux the file is in memory alone."""
    in_memory = hasattr(os, "memfd_create")
    with os.fdopen(os.memfd_create("pem"), "wb") if in_memory else tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        yield f"/proc/self/fd/{file.fileno()}" if in_memory else str(file.name)


def _server(cluster: Entry) -> str:
    server = str(cluster.get("server", ""))
    server = server if "://" in server else f"https://{server}"
    if not _is_http_url(server) or "@" in server:
        raise ConfigError("its cluster has no usable server; write it like server: https://host:6443")
    return urlsplit(server).geturl().rstrip("/")


def _proxy(cluster: Entry, environ: Mapping[str, str]) -> str | None:
    proxy: str | None = cluster.get("proxy-url") or proxy_for(cluster["server"], environ)
    if proxy and proxy.startswith("socks"):
        raise ConfigError("socks5 proxies are not supported; use an http or https one")
    if proxy and not _is_http_url(proxy):
        raise ConfigError("its proxy URL is not usable; write it like http://host:3128")
    return proxy


def _is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return (
            url.scheme in ("http", "https")
            and bool(url.hostname)
            and url.port != 0
            and not re.search(r"[^!-~]|[?#]", text)
        )
    except ValueError:
        return False


def _single_context(cluster: Entry, user: Entry) -> Entry:
    return {
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": cluster}],
        "users": [{"name": "only", "user": user}],
    }


def _tls(settings: Any) -> ssl.SSLContext:
    # Not create_default_context: since Python 3.13 it refuses cluster CAs that kubectl accepts.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Like Go, trust a configured intermediate CA without its root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not settings.verify_ssl:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif settings.ssl_ca_cert:
        context.load_verify_locations(settings.ssl_ca_cert)
    elif settings.host.startswith("https"):
        context.load_default_certs()
    return context


def _impersonation(user: Entry) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-User", user["as"])] if "as" in user else []
    headers += [("Impersonate-Uid", user["as-uid"])] if "as-uid" in user else []
    headers += [("Impersonate-Group", group) for group in user.get("as-groups", ())]
    for key, values in user.get("as-user-extra", {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return tuple((name, str(value)) for name, value in headers)
