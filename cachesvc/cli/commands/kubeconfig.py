"""`cachesvc kubeconfig`."""

from argparse import Namespace

import yaml

from cachesvc.cli.remote import http_url
from cachesvc.config.errors import ConfigError


def run(args: Namespace) -> int:
    if args.url.startswith("unix:"):
        raise ConfigError(
            "--url: a kubeconfig cannot name a unix socket; have the sidecar listen on 127.0.0.1"
        )
    print(kubeconfig_for(http_url(args.url)), end="")
    return 0


def kubeconfig_for(url: str, namespace: str = "") -> str:
    context = {"user": "cachesvc"} | ({"namespace": namespace} if namespace else {})
    servers = {"cached": url, "live": f"{url}/cachesvc/live"}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "cached",
        # Node's client refuses plain HTTP without this, and several clients need a named user.
        "clusters": [
            {"name": name, "cluster": {"server": server, "insecure-skip-tls-verify": True}}
            for name, server in servers.items()
        ],
        "users": [{"name": "cachesvc", "user": {}}],
        "contexts": [{"name": name, "context": {"cluster": name} | context} for name in servers],
    }
    return yaml.safe_dump(config, sort_keys=False)
