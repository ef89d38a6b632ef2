"""What the manifests tell a sidecar about its pod, so that it harms neither the pod nor its node."""

from collections.abc import Mapping
from typing import Any

from cachesvc.config.errors import ConfigError

# From the downward API.
POD_IP, HOST_IP = "CACHESVC_POD_IP", "CACHESVC_HOST_IP"
# Takes the place of `listen` if the file wants a port. kustomize cannot read the file, as `inject` does.
PLAIN_ADDRESS = "CACHESVC_PLAIN_ADDRESS"
# Before each variable of the controller's `envFrom`, which `inject` cannot read.
CONTROLLER_PREFIX = "CACHESVC_CONTROLLER_"

ADDRESS_VARIABLES = ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT")
PROXY_VARIABLES = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy")
NO_PROXY_VARIABLES = ("NO_PROXY", "no_proxy")
ROUTE_VARIABLES = (*ADDRESS_VARIABLES, *PROXY_VARIABLES, *NO_PROXY_VARIABLES)


def is_injected(environ: Mapping[str, str]) -> bool:
    """By `inject` or a component. The pod's controller then has no API while the sidecar is down."""
    return POD_IP in environ


def with_controllers_route(environ: Mapping[str, str]) -> Mapping[str, str]:
    """The controller's own address for the apiserver, if any, and its proxy. The kubelet's needs no proxy."""
    route = {name: value for name in ROUTE_VARIABLES if (value := environ.get(CONTROLLER_PREFIX + name))}
    return {**environ, **route} if route.keys() & ADDRESS_VARIABLES else environ


def refuse_host_network(environ: Mapping[str, str]) -> None:
    if POD_IP in environ and environ[POD_IP] == environ.get(HOST_IP):
        raise ConfigError(
            "this pod has its node's address, so every process on the node could use the sidecar's"
            " credentials; remove hostNetwork or, if the pod has the node to itself, set allowUsers: any"
        )


def wants_plain_port(document: Mapping[str, Any]) -> bool:
    """`document` is the config file. A port takes any container, with or without a token."""
    if "listen" in document:
        return not str(document["listen"]).startswith("unix:")
    return bool(document.get("queues"))
