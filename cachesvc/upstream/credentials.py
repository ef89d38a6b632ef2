"""Turns a kubeconfig selection into what a connection needs. The sole importer of `kubernetes`."""

import math
import re
import ssl
import tempfile
from collections.abc import Mapping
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
    """Blocks: it reads files, and may run an exec plugin or refresh an OIDC token."""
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
    expires = None
    if "tokenFile" in user:
        # kubectl prefers the file, which may be rotated, and trims it. The library does neither.
        user["token"] = Path(user.pop("tokenFile")).read_text().strip()
        if not user["token"]:
            raise ConfigError("its token file is empty")
    if (plugin := user.pop("exec", None)) and "token" not in user:
        issued, expires = run_plugin(plugin, cluster, environ)
        user |= issued

    settings = Configuration()
    # The library writes inline keys to files, which must be gone once they are loaded.
    with tempfile.TemporaryDirectory(prefix="cachesvc-") as folder:
        loader = KubeConfigLoader(_single_context(cluster, user), temp_file_path=folder)
        loader.load_and_set(settings)
        tls, anonymous_tls = _tls(settings), _tls(settings)
        if settings.cert_file:
            tls.load_cert_chain(settings.cert_file, settings.key_file, password="")
    authorization = settings.get_api_key_with_prefix("BearerToken", alias="authorization")
    if "auth-provider" in user and not authorization:
        raise ConfigError("its auth-provider gave no token; log in again, or use an exec plugin")
    if authorization and not re.fullmatch(r"[ -~]+", authorization := authorization.strip()):
        raise ConfigError("its token holds a line break or another character that a header cannot")
    url = urlsplit(cluster["server"])
    if url.scheme == "http" and not is_loopback(url.hostname or ""):
        authorization = None  # Like kubectl, never send a token over a network in the clear.

    proxy = cluster.get("proxy-url") or proxy_for(cluster["server"], environ)
    if proxy and urlsplit(proxy).scheme not in ("http", "https"):
        raise ConfigError(f"{urlsplit(proxy).scheme} proxies are not supported; use an http or https one")
    return Credentials(
        server=cluster["server"],
        authorization=authorization,
        impersonation=_impersonation(user),
        tls=tls,
        anonymous_tls=anonymous_tls,
        server_name=cluster.get("tls-server-name") if url.scheme == "https" else None,
        proxy=proxy,
        expires=expires or math.inf,
    )


def _server(cluster: Entry) -> str:
    server = str(cluster.get("server", ""))
    url = urlsplit(server if "://" in server else f"https://{server}")
    try:
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0 and "@" not in url.netloc
    except ValueError:
        valid = False
    if not valid or re.search(r"[^!-~]|[?#]", server):
        raise ConfigError("its cluster has no usable server; write it like server: https://host:6443")
    return url.geturl().rstrip("/")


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
