"""The sockets that `serve` listens on, and what clients need to reach them."""

import logging
import os
import socket
import zlib
from collections.abc import Coroutine
from pathlib import Path
from urllib.parse import urlsplit

from cachesvc.config.errors import ConfigError
from cachesvc.config.pod import refuse_host_network
from cachesvc.config.schema import Address, Config, is_loopback
from cachesvc.incluster.certificate import load_or_issue
from cachesvc.incluster.client_folder import ClientFolder
from cachesvc.incluster.files import private_folder
from cachesvc.server.http.admission import Users
from cachesvc.server.http.listener import HttpListener
from cachesvc.server.http.request import Handler
from cachesvc.server.http.sockets import bind, url_of
from cachesvc.upstream.auth.rotation import RotatingCredentials

log = logging.getLogger(__name__)

# Below the NodePorts, and those that systems give to outgoing connections.
_CLUSTER_PORTS = range(20_000, 30_000)


class Endpoints:
    def __init__(
        self, config: Config, credentials: RotatingCredentials | None, port_of_cluster: bool = False
    ) -> None:
        """Blocks until the sockets are bound and the client folder is whole. Raises ConfigError.

        With no credentials the folder stays empty, so that clients look elsewhere as they did before.
        """
        self._config = config
        self._server = credentials.current.server if credentials else ""
        if credentials:
            _refuse_own_address(self._server, config)
        in_pod, allows_any = bool(os.environ.get("KUBERNETES_SERVICE_HOST")), config.allow_users == "any"
        if not allows_any:
            refuse_host_network(os.environ)
        self._users = Users.of(config, in_pod)
        # Bound first, so that a second sidecar on the same ports leaves the first one's files alone.
        usual = _bind_port_of_cluster(config.listen.host, self._server) if port_of_cluster else None
        self._plain = usual or bind(config.listen, "listen", self._users.socket_mode)
        self.url = url_of(self._plain)
        self._metrics = bind(config.metrics_listen, "metricsListen") if config.metrics_listen else None
        self._secure = None
        self._client_folder = None
        if config.tls_listen:
            self._secure = bind(config.tls_listen, "tlsListen")
            folder = private_folder(config.tls_dir)
            self._tls, authority = load_or_issue(folder, config.tls_listen.host)
            if config.client_dir and credentials:
                is_shared = in_pod or allows_any or config.allow_remote
                self._client_folder = ClientFolder(
                    config.client_dir, folder, authority, credentials, is_shared=is_shared
                )

    def listeners(self, handle: Handler, probes: Handler) -> dict[HttpListener, socket.socket]:
        listeners = {HttpListener(handle, users=self._users): self._plain}
        if self._secure:
            listeners[HttpListener(handle, tls=self._tls)] = self._secure
        if self._metrics:
            listeners[HttpListener(probes, exposed=True)] = self._metrics
        return listeners

    def chores(self) -> list[Coroutine[None, None, None]]:
        return [self._client_folder.follow()] if self._client_folder else []

    def announce(self) -> None:
        """Whoever waits for `serving on` finds the other addresses above it."""
        if self._metrics:
            log.info("metrics and probes on %s", url_of(self._metrics))
        if self._secure:
            log.info("serving TLS on https://%s", Address(*self._secure.getsockname()[:2]))
        log.info("serving on %s for %s", self.url, self._server)
        for address in (self._config.listen, self._config.tls_listen):
            if address and not address.is_local:
                log.warning("whoever can reach %s acts with the sidecar's credentials", address)

    def remove_socket_files(self) -> None:
        for address in (self._config.listen, self._config.metrics_listen):
            if address and address.socket_path:
                Path(address.socket_path).unlink(missing_ok=True)


def _bind_port_of_cluster(host: str, server: str) -> socket.socket | None:
    """kubectl and Helm keep discovery on disk by host and port. None if that port is taken."""
    port = _CLUSTER_PORTS[zlib.crc32(server.encode()) % len(_CLUSTER_PORTS)]
    try:
        return bind(Address(host, port), "listen")
    except ConfigError:
        return None


def _refuse_own_address(server: str, config: Config) -> None:
    if _is_served_at(server, config.listen):
        raise ConfigError(
            f"the kubeconfig points at {server}, which is the sidecar itself;"
            " give KUBECONFIG to the controller alone, or pass --kubeconfig with the cluster's"
        )
    if config.tls_listen and _is_served_at(server, config.tls_listen):
        raise ConfigError(
            f"tlsListen: the apiserver's address is {server}, which is the sidecar itself;"
            " set KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT for the controller alone,"
            " or choose another port"
        )


def _is_served_at(server: str, address: Address) -> bool:
    url = urlsplit(server)
    host, port = url.hostname or "", url.port or {"http": 80, "https": 443}[url.scheme]
    is_here = is_loopback(host) or host in ("0.0.0.0", "::", address.host)
    return is_here and port == address.port
