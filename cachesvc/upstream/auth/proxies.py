"""Which proxy the environment names for a server, by Go's rules."""

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

from cachesvc.config.schema import is_loopback


def proxy_for(server: str, environ: Mapping[str, str]) -> str | None:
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
