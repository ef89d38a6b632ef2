"""Puts the sidecar into one pod template, or says why it cannot go there.

A test keeps manifests/components/in-cluster the same.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from cachesvc.config.errors import ConfigError
from cachesvc.config.pod import HOST_IP, POD_IP
from cachesvc.config.schema import Address
from cachesvc.inject import resources, tokens, variables
from cachesvc.inject.pod import Pod, is_native_sidecar
from cachesvc.inject.values import (
    Fields,
    integer_at,
    is_null,
    items_at,
    made_at,
    named,
    not_named,
    switch_at,
    text_at,
)
from cachesvc.inject.variables import LOOPBACK

NAME = "cachesvc"
CONFIG_KEY = "cachesvc.yaml"
_CONFIG, _CLIENT, _TLS = "cachesvc-config", "cachesvc-client", "cachesvc-tls"
_FOLDERS = {_CLIENT: "/var/run/cachesvc/client", _TLS: "/var/run/cachesvc/tls", "cachesvc-tmp": "/tmp"}
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
# Controllers often listen on 8080, 8443, 9090 or 9443 without declaring it, and Node's client takes 8080 and
# 8001 for plain HTTP. These are far from those, and below the ephemeral range.
_FIRST_PLAIN_PORT, _FIRST_METRICS_PORT, _FIRST_TLS_PORT = 17080, 17090, 17443
# In a volume that no other container mounts.
_OWN_SOCKET = Address(socket_path="/tmp/admin.sock")

# All pods share these, so they must never be edited.
_LOCAL_VOLUMES = [{"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": "8Mi"}} for name in _FOLDERS]
_MOUNTS: list[Fields] = [
    {"name": _CONFIG, "mountPath": "/etc/cachesvc", "readOnly": True},
    *({"name": name, "mountPath": path} for name, path in _FOLDERS.items()),
]
# The admission plugin adds the real folder unless this path matches its own exactly.
_CLIENT_MOUNT = {"name": _CLIENT, "mountPath": tokens.SERVICE_ACCOUNT_PATH, "readOnly": True}
_NETWORK = [
    {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}
    for name, path in ((POD_IP, "status.podIP"), (HOST_IP, "status.hostIP"))
]
_PROBE = {"httpGet": {"path": "/livez", "port": NAME}, "timeoutSeconds": 5}
# No readiness probe: an informer may be waiting for the controller's own CRD or conversion webhook.
_HEALTH = {
    "startupProbe": _PROBE | {"periodSeconds": 1, "failureThreshold": 300},
    "livenessProbe": _PROBE | {"periodSeconds": 10, "failureThreshold": 6},
    "terminationMessagePolicy": "FallbackToLogsOnError",
}
_CONFINED = {
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}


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


def add_sidecar(
    pod: Pod, wanted: Sidecar, config_map: str, account: Fields, data_of: variables.DataOf
) -> list[str]:
    """Edits the template, and returns notes for the user. `account` is its ServiceAccount, or empty."""
    pod = _without_sidecar(pod)
    _refuse_unfit(pod)
    token_mounts, holders = tokens.share_token(pod, account)
    # It goes after the other native sidecars. Any may be a mesh's, without which the pod has no network.
    place = max((at for at, each in enumerate(pod.init_containers, 1) if is_native_sidecar(each)), default=0)
    earlier, later = pod.init_containers[:place], pod.init_containers[place:]
    redirected = not_named(holders, *(text_at(each, "name") for each in earlier))
    listen, metrics_port, tls_port = _listeners(wanted, pod.ports)
    is_everywhere = listen.host in ("", "0.0.0.0", "::")
    url = (
        None
        if listen.socket_path
        else f"http://{Address(LOOPBACK, listen.port) if is_everywhere else listen}"
    )
    notes = list(_notes(pod, holders, redirected, has_plain_port=bool(url)))

    address = variables.shared_address(redirected)
    for container in redirected:
        variables.redirect(container, tls_port, url, data_of)
        tokens.set_mounts(container, [_CLIENT_MOUNT])
    route, route_sources = variables.route_of(redirected[0], address, data_of)
    sidecar = {
        "name": NAME,
        "image": wanted.image,
        "restartPolicy": "Always",
        "args": [
            "serve",
            f"--config=/etc/cachesvc/{CONFIG_KEY}",
            f"--listen={listen}",
            f"--metrics-listen=:{metrics_port}",
            f"--tls-listen={LOOPBACK}:{tls_port}",
            f"--client-dir={_FOLDERS[_CLIENT]}",
            f"--tls-dir={_FOLDERS[_TLS]}",
            "--log-format=json",
        ],
        # The URL is for `kubectl exec … cachesvc status`.
        "env": [*_NETWORK, variables.variable(variables.URL, url or str(listen)), *route],
        "envFrom": route_sources,
        "ports": [{"name": NAME, "containerPort": metrics_port}],
        **_HEALTH,
        "resources": resources.allot(pod, wanted.resources, wanted.max_memory),
        "securityContext": _security_context(pod),
        "volumeMounts": _MOUNTS + token_mounts,
    }
    pod.spec["initContainers"] = [*earlier, {key: value for key, value in sidecar.items() if value}, *later]
    pod.spec["volumes"] = [
        *pod.volumes,
        {"name": _CONFIG, "configMap": {"name": config_map}},
        *_LOCAL_VOLUMES,
    ]
    # For the PodMonitor. Another value stays, since a selector may need it.
    if is_null((labels := made_at(pod.template, "metadata", "labels")).get(NAME)):
        labels[NAME] = "sidecar"
    evictable = filter(None, text_at(pod.annotations, _SAFE_TO_EVICT).split(","))
    pod.annotate(_SAFE_TO_EVICT, ",".join(dict.fromkeys((*evictable, *_FOLDERS))))
    return notes


def _without_sidecar(pod: Pod) -> Pod:
    """Undoes an earlier run, so that every run starts from the same pod."""
    for earlier in named(pod.init_containers, NAME):
        if named(items_at(earlier, "volumeMounts"), _CLIENT):
            pod.spec["initContainers"] = not_named(pod.init_containers, NAME)
            pod.spec["volumes"] = not_named(pod.volumes, _CONFIG, *_FOLDERS)
            for container in (it for it in pod.all_containers if named(tokens.own_mounts(it), _CLIENT)):
                variables.restore(container, earlier)
                tokens.set_mounts(container, tokens.own_mounts(earlier))
            return Pod(pod.template)
    return pod


def _refuse_unfit(pod: Pod) -> None:
    if not pod.containers:
        raise ConfigError("has no containers in its pod's spec")
    if switch_at(pod.spec, "hostNetwork"):
        raise ConfigError("has hostNetwork, so every process on the node could use the sidecar's credentials")
    if pod.runs_on_windows:
        raise ConfigError("runs on Windows, and the sidecar needs Linux")
    if named(pod.all_containers, NAME):
        raise ConfigError(f"already has a container named {NAME} that is set up another way; remove it")
    for volume in named(pod.volumes, _CONFIG, *_FOLDERS):
        raise ConfigError(f"already has a volume named {volume['name']}; rename it")
    if all(map(variables.uses_kubeconfig, pod.containers)):
        raise ConfigError("sets KUBECONFIG, so its client would go around the sidecar; unset it")


def _listeners(wanted: Sidecar, taken: set[int]) -> tuple[Address, int, int]:
    """`listen`, and the ports for metrics and for TLS."""

    def take(first: int) -> int:
        taken.add(port := next(port for port in itertools.count(first) if port not in taken))
        return port

    listen = wanted.listen or (Address(LOOPBACK) if wanted.wants_plain_port else _OWN_SOCKET)
    if listen.port in taken:
        raise ConfigError(f"port {listen.port} is in use; remove `listen` from the config file")
    if not listen.socket_path:
        listen = Address(listen.host, take(listen.port or _FIRST_PLAIN_PORT))
    return listen, take(_FIRST_METRICS_PORT), take(_FIRST_TLS_PORT)


def _notes(pod: Pod, holders: list[Fields], redirected: list[Fields], has_plain_port: bool) -> Iterator[str]:
    """On the containers that may not use the sidecar. Raises ConfigError for one that must not."""
    for container in pod.all_containers:
        name = text_at(container, "name")
        if container not in holders:
            lack = f"container {name} does not have the controller's token"
            if has_plain_port:
                raise ConfigError(
                    f"{lack}, and the sidecar's plain port would lend it that;"
                    " give it the token, or remove `listen` and `queues` from the config file"
                )
            yield f"{lack}, and is left as it is"
        elif container not in redirected:
            yield f"container {name} starts before the sidecar, and is left as it is"
        elif variables.names_kubeconfig(container):
            yield f"container {name} names a kubeconfig; a client that follows it goes around the sidecar"


def _security_context(pod: Pod) -> Fields:
    """With no user here or on the pod, the cluster assigns one, or the image's applies."""
    ids = {key: pod.id_for_sidecar(key) for key in ("runAsUser", "runAsGroup")}
    own = {key: each for key, each in ids.items() if each != integer_at(pod.context, key)}
    # Some policies forbid any profile, as OpenShift's anyuid does.
    profile = {"seccompProfile": {"type": "RuntimeDefault"}} if pod.has_seccomp_profile else {}
    return {"runAsNonRoot": ids["runAsUser"] != 0, **own, **_CONFINED, **profile}
