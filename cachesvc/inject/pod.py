"""Puts the sidecar into one pod template, or says why it cannot go there."""

from collections.abc import Iterator, Sequence

from cachesvc.config.errors import ConfigError
from cachesvc.inject import clients, sidecar
from cachesvc.inject.sidecar import NAME, Sidecar
from cachesvc.inject.values import (
    Fields,
    fields_at,
    fields_of,
    is_null,
    items_at,
    named,
    not_named,
    switch_at,
    text_at,
    value_of,
)


def add_sidecar(template: Fields, wanted: Sidecar, config_map: str, account: Fields) -> list[str]:
    """Edits `template`, and returns notes for the user. `account` is its ServiceAccount, or empty."""
    spec = fields_at(template, "spec")
    _remove_sidecar(spec)
    _refuse_unfit(spec)
    mounts, redirected = _sharing_a_token(spec, account)
    address = _own_address(redirected)
    notes = list(_notes(spec, redirected))

    listeners = sidecar.choose_listeners(wanted, set(_declared_ports(spec)))
    if not listeners.plain.socket_path:
        _refuse_strangers(spec, redirected)
    for container in redirected:
        clients.redirect(container, listeners.tls_port)
    added = sidecar.container(wanted, listeners, address, mounts)
    spec["initContainers"] = [added, *items_at(spec, "initContainers")]
    spec["volumes"] = [*items_at(spec, "volumes"), *sidecar.volumes(config_map)]

    # For the PodMonitor. Another value stays, since a selector may need it.
    labels = fields_at(template, "metadata", "labels")
    if is_null(labels.get(NAME)):
        labels = labels | {NAME: value_of("sidecar")}
        template["metadata"] = fields_of({**fields_at(template, "metadata"), "labels": labels})
    return notes


def _containers(spec: Fields) -> list[Fields]:
    """The controller is most likely the first."""
    return [*items_at(spec, "containers"), *items_at(spec, "initContainers")]


def _remove_sidecar(spec: Fields) -> None:
    """Undoes an earlier run, so that every run starts from the same pod."""
    for earlier in named(items_at(spec, "initContainers"), NAME):
        if not named(items_at(earlier, "volumeMounts"), sidecar.CLIENT_VOLUME):
            return
        spec["initContainers"] = [*not_named(items_at(spec, "initContainers"), NAME)]
        spec["volumes"] = [*not_named(items_at(spec, "volumes"), *sidecar.VOLUMES)]
        for container in filter(clients.is_redirected, _containers(spec)):
            clients.set_access(container, clients.own_address(earlier), clients.own_token_mounts(earlier))


def _refuse_unfit(spec: Fields) -> None:
    if not items_at(spec, "containers"):
        raise ConfigError("has no containers under spec.template.spec")
    if switch_at(spec, "hostNetwork"):
        raise ConfigError("has hostNetwork, so every process on the node could use the sidecar's credentials")
    selected_os = text_at(fields_at(spec, "nodeSelector"), "kubernetes.io/os")
    if "windows" in (text_at(fields_at(spec, "os"), "name"), selected_os):
        raise ConfigError("runs on Windows, and the sidecar needs Linux")
    if named(_containers(spec), NAME):
        raise ConfigError(f"already has a container named {NAME} that is set up another way; remove it")
    for volume in named(items_at(spec, "volumes"), *sidecar.VOLUMES):
        raise ConfigError(f"already has a volume named {volume['name']}; rename it")
    if all(map(clients.uses_kubeconfig, items_at(spec, "containers"))):
        raise ConfigError("sets KUBECONFIG, so its client would go around the sidecar; unset it")


def _sharing_a_token(spec: Fields, account: Fields) -> tuple[list[Fields], list[Fields]]:
    """The mounts that give the controller's token, and the containers that have that token today."""
    on_pod = switch_at(spec, "automountServiceAccountToken")
    on_account = switch_at(account, "automountServiceAccountToken")
    automounted = on_account is not False if on_pod is None else on_pod

    def token_of(container: Fields) -> list[Fields] | None:
        return clients.token_mounts(container, items_at(spec, "volumes"), automounted)

    def volumes_of(mounts: list[Fields] | None) -> set[str] | None:
        return None if mounts is None else {text_at(each, "name") for each in mounts}

    for container in items_at(spec, "containers"):
        if (mounts := token_of(container)) is not None and not clients.uses_kubeconfig(container):
            same = [each for each in _containers(spec) if volumes_of(token_of(each)) == volumes_of(mounts)]
            return mounts, same
    if automounted:
        raise ConfigError(f"has no token mounted: another volume hides {clients.SERVICE_ACCOUNT_PATH}")
    place = "the pod" if on_pod is False else f"ServiceAccount {fields_at(account, 'metadata')['name']}"
    raise ConfigError(f"has no token mounted: automountServiceAccountToken is false on {place}")


def _refuse_strangers(spec: Fields, redirected: Sequence[Fields]) -> None:
    for name in (text_at(each, "name") for each in _containers(spec)):
        if not named(redirected, name):
            raise ConfigError(
                f"container {name} does not have the controller's token, and the sidecar's plain port would"
                " lend it that; give it the token, or remove `listen` and `queues` from the config file"
            )


def _own_address(containers: Sequence[Fields]) -> list[Fields]:
    """The pod may have no route to the kubelet's address, so the sidecar takes over the one it was given."""
    addresses = [address for address in map(clients.own_address, containers) if address]
    if any(address != addresses[0] for address in addresses):
        raise ConfigError("its containers set KUBERNETES_SERVICE_HOST or _PORT differently; make them agree")
    address = addresses[0] if addresses else []
    for variable in address:
        if "$(" in text_at(variable, "value"):
            raise ConfigError(f"{variable['name']} refers to a variable that the sidecar lacks; spell it out")
    return address


def _notes(spec: Fields, redirected: Sequence[Fields]) -> Iterator[str]:
    for container in _containers(spec):
        name = text_at(container, "name")
        if not named(redirected, name):
            yield f"container {name} does not have the controller's token, and is left as it is"
        elif clients.uses_kubeconfig(container) or clients.has_kubeconfig_flag(container):
            yield f"container {name} names a kubeconfig; a client that follows it goes around the sidecar"


def _declared_ports(spec: Fields) -> Iterator[int]:
    for container in _containers(spec):
        ports = [text_at(port, "containerPort") for port in items_at(container, "ports")]
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            ports += [
                text_at(fields_at(container, probe, by), "port") for by in ("httpGet", "tcpSocket", "grpc")
            ]
        yield from (int(port) for port in ports if port.isdecimal() and len(port) <= 5)
