"""Which containers have the controller's token, where it comes from, and whether the sidecar can read it."""

import posixpath
from typing import NamedTuple

from cachesvc.config.errors import ConfigError
from cachesvc.inject.pod import Pod
from cachesvc.inject.values import Fields, fields_at, integer_at, items_at, named, switch_at, text_at
from cachesvc.inject.variables import uses_kubeconfig

SERVICE_ACCOUNT_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"
_DEFAULT_MODE = 0o644


class _MountedFile(NamedTuple):
    volume: str = ""
    mode: int = _DEFAULT_MODE
    # The kubelet gives such a file to the user that all containers share. All others are root's.
    is_projected_token: bool = False


def share_token(pod: Pod, account: Fields) -> tuple[list[Fields], list[Fields]]:
    """The mounts that give the sidecar the controller's token, and the containers that have it today."""
    on_pod = switch_at(pod.spec, "automountServiceAccountToken")
    on_account = switch_at(account, "automountServiceAccountToken")
    automounted = on_account is not False if on_pod is None else on_pod
    for controller in pod.containers:
        mounts = own_mounts(controller)
        token, authority = (_file(pod, mounts, name, automounted) for name in ("token", "ca.crt"))
        if token and not uses_kubeconfig(controller):
            _refuse_unreadable(pod, "token", token)
            _refuse_unreadable(pod, "ca.crt", authority)
            holders = (each for each in pod.all_containers if _sources(own_mounts(each)) == _sources(mounts))
            return mounts, [it for it in holders if _file(pod, own_mounts(it), "token", automounted)]
    if automounted:
        raise ConfigError(f"has no token mounted: another volume hides {SERVICE_ACCOUNT_PATH}")
    place = "the pod" if on_pod is False else f"ServiceAccount {account['metadata']['name']}"
    raise ConfigError(f"has no token mounted: automountServiceAccountToken is false on {place}")


def own_mounts(container: Fields) -> list[Fields]:
    """What it mounts as the service account's folder, or inside that."""
    return [mount for mount in items_at(container, "volumeMounts") if _path_in_folder(mount) is not None]


def set_mounts(container: Fields, mounts: list[Fields]) -> None:
    others = [each for each in items_at(container, "volumeMounts") if _path_in_folder(each) is None]
    container["volumeMounts"] = others + mounts


def _sources(mounts: list[Fields]) -> set[tuple[str, str]]:
    return {(text_at(each, "name"), text_at(each, "subPath")) for each in mounts}


def _path_in_folder(mount: Fields) -> str | None:
    path = posixpath.normpath(f"/{text_at(mount, 'mountPath').lstrip('/')}")
    # In most images /var/run is a link to /run.
    for folder in (SERVICE_ACCOUNT_PATH, SERVICE_ACCOUNT_PATH.removeprefix("/var")):
        if f"{path}/".startswith(f"{folder}/"):
            return path.removeprefix(folder)
    return None


def _file(pod: Pod, mounts: list[Fields], name: str, automounted: bool) -> _MountedFile | None:
    """None if the folder lacks it, as when an emptyDir is mounted there."""
    by_path = {_path_in_folder(mount): mount for mount in mounts}
    if mount := by_path.get(f"/{name}"):
        path = text_at(mount, "subPath")
    elif mount := by_path.get(""):
        path = posixpath.join(text_at(mount, "subPath"), name)
    else:
        return _MountedFile() if automounted else None
    volumes = named(pod.volumes, text_at(mount, "name"))
    return _file_in(volumes[-1], path) if volumes else None


def _file_in(volume: Fields, path: str) -> _MountedFile | None:
    name = text_at(volume, "name")
    if fields_at(volume, "csi"):
        return _MountedFile(name)
    projected = fields_at(volume, "projected")
    default = integer_at(projected or fields_at(volume, "secret"), "defaultMode")
    unlisted = None
    for source in items_at(projected, "sources") or [volume]:
        for kind in ("serviceAccountToken", "secret", "configMap", "clusterTrustBundle"):
            part = fields_at(source, kind)
            for item in (items_at(part, "items") or [part]) if part else ():
                mode = next(it for it in (integer_at(item, "mode"), default, _DEFAULT_MODE) if it is not None)
                if text_at(item, "path") == path:
                    return _MountedFile(name, mode, kind == "serviceAccountToken")
                # With no items, it has a file for each of its keys.
                if not text_at(item, "path") and (kind == "secret" or not path.endswith("token")):
                    unlisted = _MountedFile(name, mode)
    return unlisted


def _refuse_unreadable(pod: Pod, name: str, file: _MountedFile | None) -> None:
    if file is None:
        raise ConfigError(
            f"has no {name} in {SERVICE_ACCOUNT_PATH}, and the sidecar needs it;"
            " add it to the volume, from the ConfigMap kube-root-ca.crt"
        )
    if file.mode & 0o444 == 0o444 or integer_at(pod.context, "fsGroup") is not None:
        return
    if file.is_projected_token and pod.shared_id("runAsUser") is not None:
        return
    user, group = pod.id_for_sidecar("runAsUser"), pod.id_for_sidecar("runAsGroup")
    # A user with no group and no entry in the image's /etc/passwd is in root's group.
    is_in_roots_group = group == 0 or (group is None and user is not None)
    if not file.mode & (0o400 if user == 0 else 0o040 if is_in_roots_group else 0o004):
        raise ConfigError(
            f"the sidecar could not read {name}, which is root's and has mode {file.mode:04o}"
            f" in volume {file.volume}; set the pod's securityContext.fsGroup"
        )
