"""The server and the proxy that a kubeconfig or the environment names."""

import ipaddress
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from cachesvc.config.errors import ConfigError
from cachesvc.config.schema import is_loopback
from cachesvc.upstream.auth.kubeconfig import KubeContext, Stanza

_TLS_KEYS = {
    *("certificate-authority", "certificate-authority-data", "tls-server-name"),
    *("client-certificate", "client-certificate-data"),
}


def server_of(context: KubeContext) -> str:
    # client-go drops a query and a fragment too.
    server = re.split("[?#]", str(context.cluster.get("server", "")))[0]
    url = server if "://" in server else f"https://{server}"
    if not _is_http_url(url) or "@" in url:
        raise ConfigError("its cluster has no usable server; write it like server: https://host:6443")
    if url != server and not _needs_tls(context, urlsplit(url).hostname or ""):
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


def _needs_tls(context: KubeContext, host: str) -> bool:
    """With no scheme kubectl speaks plain HTTP. So does the sidecar, unless that would waste a setting."""
    return bool(
        _TLS_KEYS & {*context.cluster, *context.user}
        or context.cluster.get("insecure-skip-tls-verify")
        or (context.user and not is_loopback(host))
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


def proxy_for(server: str, environ: Mapping[str, str]) -> str | None:
    """From the environment, by Go's rules."""

    def variable(name: str) -> str:
        return environ.get(name.upper()) or environ.get(name) or ""

    url = urlsplit(server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    proxy = variable(f"{url.scheme}_proxy")
    exemptions = (entry.strip().lower() for entry in variable("no_proxy").split(","))
    if not proxy or is_loopback(host) or any(_exempts(entry, host, port) for entry in exemptions if entry):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _exempts(entry: str, host: str, port: int) -> bool:
    if entry == "*":
        return True
    name, _, entry_port = entry.rpartition(":")
    if entry_port.isdigit() and (":" not in name or name.endswith("]")):
        if entry_port != str(port):
            return False
        entry = name
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        # "example.com" covers itself and its subdomains; ".example.com" and "*.example.com" only the latter.
        domain = entry.removeprefix("*")
        return host.endswith(domain) if domain.startswith(".") else f".{host}".endswith(f".{entry}")
    try:
        return address in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return False
