"""The sidecar's container and volumes. A test keeps manifests/components/in-cluster the same."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from cachesvc.config.errors import ConfigError
from cachesvc.config.pod import HOST_IP, POD_IP
from cachesvc.config.schema import Address
from cachesvc.inject.values import Fields, fields_of, items_at

NAME = "cachesvc"
CONFIG_KEY = "cachesvc.yaml"
CLIENT_VOLUME = "cachesvc-client"
_CONFIG_VOLUME = "cachesvc-config"
_FOLDERS = {
    CLIENT_VOLUME: "/var/run/cachesvc/client",
    "cachesvc-tls": "/var/run/cachesvc/tls",
    "cachesvc-tmp": "/tmp",
}
LOCAL_VOLUMES = tuple(_FOLDERS)
VOLUMES = (_CONFIG_VOLUME, *LOCAL_VOLUMES)
# Controllers often listen on 8080, 8443, 9090 or 9443 without declaring it, and Node's client takes 8080 and
# 8001 for plain HTTP. These are far from those, and below the ephemeral range.
_FIRST_PLAIN_PORT, _FIRST_METRICS_PORT, _FIRST_TLS_PORT = 17080, 17090, 17443
# In a volume that no other container mounts.
_OWN_SOCKET = Address(socket_path="/tmp/admin.sock")


@dataclass(frozen=True)
class Sidecar:
    image: str
    config_text: str
    # These two are None unless the config file sets them.
    listen: Address | None = None
    max_memory: int | None = None
    wants_plain_port: bool = False
    # From --cpu and --memory.
    resources: Mapping[str, Fraction] = field(default_factory=dict)


class Listeners(NamedTuple):
    plain: Address
    metrics_port: int
    tls_port: int

    @property
    def plain_url(self) -> str | None:
        if self.plain.socket_path:
            return None
        is_everywhere = self.plain.host in ("", "0.0.0.0", "::")
        return f"http://{Address('127.0.0.1', self.plain.port) if is_everywhere else self.plain}"


def choose_listeners(sidecar: Sidecar, declared: Collection[int]) -> Listeners:
    taken = set(declared)

    def take(first: int) -> int:
        taken.add(port := next(port for port in itertools.count(first) if port not in taken))
        return port

    plain = sidecar.listen or (Address("127.0.0.1") if sidecar.wants_plain_port else _OWN_SOCKET)
    if plain.port in taken:
        raise ConfigError(f"port {plain.port} is in use; remove `listen` from the config file")
    if not plain.socket_path:
        plain = Address(plain.host, take(plain.port or _FIRST_PLAIN_PORT))
    return Listeners(plain, take(_FIRST_METRICS_PORT), take(_FIRST_TLS_PORT))


def container(
    image: str, listeners: Listeners, route: Fields, mounts: Sequence[Fields], fitted: Mapping[str, object]
) -> Fields:
    """`route` and `mounts` are how the controller reached the apiserver. `fitted` is what follows the pod."""
    network = [
        {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}
        for name, path in ((POD_IP, "status.podIP"), (HOST_IP, "status.hostIP"))
    ]
    # For `kubectl exec … cachesvc status`.
    url = {"name": "CACHESVC_URL", "value": listeners.plain_url or str(listeners.plain)}
    fields = {
        "name": NAME,
        "image": image,
        "restartPolicy": "Always",
        "args": [
            "serve",
            f"--config=/etc/cachesvc/{CONFIG_KEY}",
            f"--listen={listeners.plain}",
            f"--metrics-listen=:{listeners.metrics_port}",
            f"--tls-listen=127.0.0.1:{listeners.tls_port}",
            f"--client-dir={_FOLDERS[CLIENT_VOLUME]}",
            f"--tls-dir={_FOLDERS['cachesvc-tls']}",
            "--log-format=json",
        ],
        "env": [*network, url, *items_at(route, "env")],
        "envFrom": items_at(route, "envFrom"),
        "ports": [{"name": NAME, "containerPort": listeners.metrics_port}],
        # No readiness probe: an informer may be waiting for the controller's own CRD or conversion webhook.
        "startupProbe": _probe(periodSeconds=1, failureThreshold=300),
        "livenessProbe": _probe(periodSeconds=10, failureThreshold=6),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        **fitted,
        "volumeMounts": [
            {"name": _CONFIG_VOLUME, "mountPath": "/etc/cachesvc", "readOnly": True},
            *({"name": name, "mountPath": path} for name, path in _FOLDERS.items()),
            *mounts,
        ],
    }
    return fields_of({key: value for key, value in fields.items() if value})


def volumes(config_map: str) -> list[Fields]:
    in_memory = {"emptyDir": {"medium": "Memory", "sizeLimit": "8Mi"}}
    return [
        fields_of({"name": _CONFIG_VOLUME, "configMap": {"name": config_map}}),
        *(fields_of({"name": name, **in_memory}) for name in _FOLDERS),
    ]


def _probe(**timing: int) -> dict[str, object]:
    return {"httpGet": {"path": "/livez", "port": NAME}, "timeoutSeconds": 5, **timing}
