"""The server and the proxy that a kubeconfig names."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from cachesvc.config.errors import ConfigError
from cachesvc.config.schema import is_loopback
from cachesvc.upstream.auth.kubeconfig import Selection, Stanza
from cachesvc.upstream.auth.proxies import proxy_for

_TLS_KEYS = {
    *("certificate-authority", "certificate-authority-data", "tls-server-name"),
    *("client-certificate", "client-certificate-data"),
}


def server_of(selection: Selection) -> str:
    # client-go drops a query and a fragment too.
    server = re.split("[?#]", str(selection.cluster.get("server", "")))[0]
    url = server if "://" in server else f"https://{server}"
    if not _is_http_url(url) or "@" in url:
        raise ConfigError("its cluster has no usable server; write it like server: https://host:6443")
    if url != server and not _needs_tls(selection, urlsplit(url).hostname or ""):
        url = f"http://{server}"
    return urlsplit(url).geturl().rstrip("/")


def proxy_of(cluster: Stanza, environ: Mapping[str, str]) -> str | None:
    proxy: str | None = cluster.get("proxy-url") or proxy_for(cluster["server"], environ)
    if proxy and proxy.startswith("socks"):
        raise ConfigError("socks5 proxies are not supported; use an http or https one")
    if proxy and not _is_http_url(proxy):
        raise ConfigError("its proxy URL is not usable; write it like http://host:3128")
    return proxy


def is_host(name: object) -> bool:
    """Python's sockets raise on an empty or overlong label, before any lookup."""
    try:
        return isinstance(name, str) and name.isprintable() and bool(name.encode("idna"))
    except UnicodeError:
        return False


def _needs_tls(selection: Selection, host: str) -> bool:
    """With no scheme kubectl speaks plain HTTP. So does the sidecar, unless that would waste a setting."""
    return bool(
        _TLS_KEYS & {*selection.cluster, *selection.user}
        or selection.cluster.get("insecure-skip-tls-verify")
        or (selection.user and not is_loopback(host))
    )


def _is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return (
            url.scheme in ("http", "https")
            and is_host(url.hostname)
            and url.port != 0
            and not re.search(r"[^!-~]|[?#]", text)
        )
    except ValueError:
        return False
