"""The sidecar's container and volumes. A test keeps manifests/components/in-cluster the same."""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cachesvc.config.errors import ConfigError
from cachesvc.config.pod import HOST_IP, POD_IP
from cachesvc.config.schema import Address
from cachesvc.inject.values import Fields, fields_of

NAME = "cachesvc"
CONFIG_KEY = "cachesvc.yaml"
CLIENT_VOLUME = "cachesvc-client"
_CONFIG_VOLUME = "cachesvc-config"
_FOLDERS = {
    CLIENT_VOLUME: "/var/run/cachesvc/client",
    "cachesvc-tls": "/var/run/cachesvc/tls",
    "cachesvc-tmp": "/tmp",
}
VOLUMES = (_CONFIG_VOLUME, *_FOLDERS)
_MEMORY_REQUEST_MIB, _MEMORY_LIMIT_MIB = 112, 256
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


class Listeners(NamedTuple):
    plain: Address
    metrics_port: int
    tls_port: int


def choose_listeners(sidecar: Sidecar, declared: Collection[int]) -> Listeners:
    taken = set(declared)

    def take(first: int) -> int:
        taken.add(port := next(port for port in itertools.count(first) if port not in taken))
        return port

    if sidecar.listen and sidecar.listen.port:
        if sidecar.listen.port in taken:
            raise ConfigError(f"port {sidecar.listen.port} is in use; remove `listen` from the config file")
        taken.add(sidecar.listen.port)
    plain = sidecar.listen or (
        Address("127.0.0.1", take(_FIRST_PLAIN_PORT)) if sidecar.wants_plain_port else _OWN_SOCKET
    )
    return Listeners(plain, take(_FIRST_METRICS_PORT), take(_FIRST_TLS_PORT))


def container(
    sidecar: Sidecar, listeners: Listeners, variables: Sequence[Fields], mounts: Sequence[Fields]
) -> Fields:
    """`variables` and `mounts` are what the controller had for reaching the apiserver."""
    network = [
        {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}
        for name, path in ((POD_IP, "status.podIP"), (HOST_IP, "status.hostIP"))
    ]
    url = str(listeners.plain) if listeners.plain.socket_path else f"http://{listeners.plain}"
    # Never for good: the sidecar may be waiting for a CRD that the controller installs.
    wait = f"cachesvc wait --url=:{listeners.metrics_port} --timeout=30s || true"
    return fields_of(
        {
            "name": NAME,
            "image": sidecar.image,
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
            # The URL is for `kubectl exec … cachesvc status`.
            "env": [*network, {"name": "CACHESVC_URL", "value": url}, *variables],
            "ports": [{"name": NAME, "containerPort": listeners.metrics_port}],
            "lifecycle": {"postStart": {"exec": {"command": ["sh", "-c", wait]}}},
            "startupProbe": _probe("/livez", periodSeconds=1, failureThreshold=60),
            "readinessProbe": _probe("/readyz", periodSeconds=5),
            "livenessProbe": _probe("/livez", periodSeconds=10, failureThreshold=6),
            "resources": _resources(sidecar.max_memory),
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": 65532,
                "runAsGroup": 65532,
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "volumeMounts": [
                {"name": _CONFIG_VOLUME, "mountPath": "/etc/cachesvc", "readOnly": True},
                *({"name": name, "mountPath": path} for name, path in _FOLDERS.items()),
                *mounts,
            ],
        }
    )


def volumes(config_map: str) -> list[Fields]:
    in_memory = {"emptyDir": {"medium": "Memory", "sizeLimit": "8Mi"}}
    return [
        fields_of({"name": _CONFIG_VOLUME, "configMap": {"name": config_map}}),
        *(fields_of({"name": name, **in_memory}) for name in _FOLDERS),
    ]


def _probe(path: str, **timing: int) -> dict[str, object]:
    return {"httpGet": {"path": path, "port": NAME}, "timeoutSeconds": 5, **timing}


def _resources(max_memory: int | None) -> dict[str, object]:
    request, limit = _MEMORY_REQUEST_MIB, _MEMORY_LIMIT_MIB
    if max_memory:
        # The same headroom as `auto` leaves, and the same share requested.
        limit = math.ceil(max_memory * 10 / 9 / 2**20)
        request = limit * _MEMORY_REQUEST_MIB // _MEMORY_LIMIT_MIB
    return {"requests": {"cpu": "50m", "memory": f"{request}Mi"}, "limits": {"memory": f"{limit}Mi"}}
