"""Puts the sidecar into one pod template, or says why it cannot go there."""

from collections.abc import Iterator, Sequence

from cachesvc.config.errors import ConfigError
from cachesvc.inject import resources, sidecar, tokens, users, variables
from cachesvc.inject.sidecar import NAME, Sidecar
from cachesvc.inject.tokens import AccountFolder
from cachesvc.inject.values import (
    Fields,
    fields_at,
    is_null,
    items_at,
    made_at,
    named,
    not_named,
    switch_at,
    text_at,
    value_of,
)

_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
_OS_LABELS = ("kubernetes.io/os", "beta.kubernetes.io/os")


def add_sidecar(
    template: Fields, wanted: Sidecar, config_map: str, account: Fields, data_of: variables.DataOf
) -> list[str]:
    """Edits `template`, and returns notes for the user. `account` is its ServiceAccount, or empty."""
    spec = fields_at(template, "spec")
    _remove_sidecar(spec)
    _refuse_unfit(spec)
    folder, holders = _sharing_a_token(spec, account)
    folder.refuse_unreadable()
    earlier, later = _around_sidecar(items_at(spec, "initContainers"))
    redirected = not_named(holders, *(text_at(each, "name") for each in earlier))
    notes = list(_notes(spec, holders, redirected))

    listeners = sidecar.choose_listeners(wanted, set(_declared_ports(spec)))
    if listeners.plain_url:
        _refuse_strangers(spec, holders)
    address = variables.shared_address(redirected)
    for container in redirected:
        variables.redirect(container, listeners.tls_port, listeners.plain_url, data_of)
        tokens.redirect(container)
    fitted = {
        "resources": resources.allot(template, wanted.resources, wanted.max_memory),
        "securityContext": users.security_context(spec),
    }
    route = variables.route_of(redirected[0], address, data_of)
    added = sidecar.container(wanted.image, listeners, route, folder.mounts, fitted)
    spec["initContainers"] = [*earlier, added, *later]
    spec["volumes"] = [*items_at(spec, "volumes"), *sidecar.volumes(config_map)]
    _mark(template)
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
        for container in filter(tokens.is_redirected, _containers(spec)):
            variables.restore(container, earlier)
            tokens.set_mounts(container, tokens.own_mounts(earlier))


def _refuse_unfit(spec: Fields) -> None:
    if not items_at(spec, "containers"):
        raise ConfigError("has no containers in its pod's spec")
    if switch_at(spec, "hostNetwork"):
        raise ConfigError("has hostNetwork, so every process on the node could use the sidecar's credentials")
    if _runs_on_windows(spec):
        raise ConfigError("runs on Windows, and the sidecar needs Linux")
    if named(_containers(spec), NAME):
        raise ConfigError(f"already has a container named {NAME} that is set up another way; remove it")
    for volume in named(items_at(spec, "volumes"), *sidecar.VOLUMES):
        raise ConfigError(f"already has a volume named {volume['name']}; rename it")
    if all(map(variables.uses_kubeconfig, items_at(spec, "containers"))):
        raise ConfigError("sets KUBECONFIG, so its client would go around the sidecar; unset it")


def _runs_on_windows(spec: Fields) -> bool:
    def selects_it(term: Fields) -> bool:
        return any(
            text_at(each, "key") in _OS_LABELS
            and (text_at(each, "operator"), each.get("values")) in (("In", ["windows"]), ("NotIn", ["linux"]))
            for each in items_at(term, "matchExpressions")
        )

    selected = (text_at(fields_at(spec, "nodeSelector"), label) for label in _OS_LABELS)
    required = fields_at(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    terms = items_at(required, "nodeSelectorTerms")
    return "windows" in (text_at(fields_at(spec, "os"), "name"), *selected) or any(map(selects_it, terms))


def _sharing_a_token(spec: Fields, account: Fields) -> tuple[AccountFolder, list[Fields]]:
    """The controller's service account folder, and the containers that have its token today."""
    on_pod = switch_at(spec, "automountServiceAccountToken")
    on_account = switch_at(account, "automountServiceAccountToken")
    automounted = on_account is not False if on_pod is None else on_pod
    folders = [(each, AccountFolder(each, spec, automounted)) for each in _containers(spec)]
    for container, folder in folders[: len(items_at(spec, "containers"))]:
        if (identity := folder.identity) is not None and not variables.uses_kubeconfig(container):
            return folder, [each for each, its in folders if its.identity == identity]
    if automounted:
        raise ConfigError(f"has no token mounted: another volume hides {tokens.SERVICE_ACCOUNT_PATH}")
    place = "the pod" if on_pod is False else f"ServiceAccount {fields_at(account, 'metadata')['name']}"
    raise ConfigError(f"has no token mounted: automountServiceAccountToken is false on {place}")


def _around_sidecar(init_containers: list[Fields]) -> tuple[list[Fields], list[Fields]]:
    """It goes after the other native sidecars. Any may be a mesh's, without which the pod has no network."""
    places = (at for at, each in enumerate(init_containers, 1) if text_at(each, "restartPolicy") == "Always")
    place = max(places, default=0)
    return init_containers[:place], init_containers[place:]


def _refuse_strangers(spec: Fields, holders: Sequence[Fields]) -> None:
    for name in (text_at(each, "name") for each in _containers(spec)):
        if not named(holders, name):
            raise ConfigError(
                f"container {name} does not have the controller's token, and the sidecar's plain port would"
                " lend it that; give it the token, or remove `listen` and `queues` from the config file"
            )


def _mark(template: Fields) -> None:
    # For the PodMonitor. Another value stays, since a selector may need it.
    labels = made_at(template, "metadata", "labels")
    if is_null(labels.get(NAME)):
        labels[NAME] = value_of("sidecar")
    annotations = made_at(template, "metadata", "annotations")
    listed = filter(None, text_at(annotations, _SAFE_TO_EVICT).split(","))
    annotations[_SAFE_TO_EVICT] = value_of(",".join(dict.fromkeys((*listed, *sidecar.LOCAL_VOLUMES))))


def _notes(spec: Fields, holders: Sequence[Fields], redirected: Sequence[Fields]) -> Iterator[str]:
    for container in _containers(spec):
        name = text_at(container, "name")
        if not named(holders, name):
            yield f"container {name} does not have the controller's token, and is left as it is"
        elif not named(redirected, name):
            yield f"container {name} starts before the sidecar, and is left as it is"
        elif variables.uses_kubeconfig(container) or variables.has_kubeconfig_flag(container):
            yield f"container {name} names a kubeconfig; a client that follows it goes around the sidecar"


def _declared_ports(spec: Fields) -> Iterator[int]:
    for container in _containers(spec):
        ports = [text_at(port, "containerPort") for port in items_at(container, "ports")]
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            ports += [
                text_at(fields_at(container, probe, by), "port") for by in ("httpGet", "tcpSocket", "grpc")
            ]
        yield from (int(port) for port in ports if port.isdecimal() and len(port) <= 5)
