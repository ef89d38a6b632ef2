"""Where a container's service account folder comes from, and who can read the files in it."""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from cachesvc.config.errors import ConfigError
from cachesvc.inject import users
from cachesvc.inject.sidecar import CLIENT_VOLUME
from cachesvc.inject.values import Fields, fields_at, fields_of, integer_at, items_at, named, text_at

SERVICE_ACCOUNT_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"
# The admission plugin adds the real folder unless this path matches its own exactly.
_CLIENT_MOUNT = {"name": CLIENT_VOLUME, "mountPath": SERVICE_ACCOUNT_PATH, "readOnly": True}
_DEFAULT_MODE = 0o644


class _MountedFile(NamedTuple):
    volume: str = ""
    mode: int = _DEFAULT_MODE
    # The kubelet gives such a file to the user that all containers share. All others are root's.
    is_projected_token: bool = False


class AccountFolder:
    """What one container has at the service account's path."""

    def __init__(self, container: Fields, spec: Fields, automounted: bool) -> None:
        self.mounts = own_mounts(container)
        self._spec = spec
        self._automounted = automounted

    @property
    def identity(self) -> frozenset[tuple[str, str]] | None:
        """Equal for containers with the same token. None with no token: an emptyDir there hides it."""
        sources = frozenset((text_at(each, "name"), text_at(each, "subPath")) for each in self.mounts)
        return sources if self._file("token") else None

    def refuse_unreadable(self) -> None:
        """For the sidecar, which takes over these mounts."""
        for name in ("token", "ca.crt"):
            if (file := self._file(name)) is None:
                raise ConfigError(
                    f"has no {name} in {SERVICE_ACCOUNT_PATH}, and the sidecar needs it;"
                    " add it to the volume, from the ConfigMap kube-root-ca.crt"
                )
            if not users.sidecar_can_read(self._spec, file.mode, file.is_projected_token):
                raise ConfigError(
                    f"the sidecar could not read {name}, which is root's and has mode {file.mode:04o}"
                    f" in volume {file.volume}; set the pod's securityContext.fsGroup"
                )

    def _file(self, name: str) -> _MountedFile | None:
        mounts = {_path_in_folder(mount): mount for mount in self.mounts}
        if mount := mounts.get(f"/{name}"):
            path = text_at(mount, "subPath")
        elif mount := mounts.get(""):
            path = posixpath.join(text_at(mount, "subPath"), name)
        else:
            return _MountedFile() if self._automounted else None
        volumes = named(items_at(self._spec, "volumes"), text_at(mount, "name"))
        return _file_in(volumes[-1], path) if volumes else None


def own_mounts(container: Fields) -> list[Fields]:
    """What it mounts as the service account's folder, or inside that."""
    return [mount for mount in items_at(container, "volumeMounts") if _path_in_folder(mount) is not None]


def is_redirected(container: Fields) -> bool:
    return bool(named(own_mounts(container), CLIENT_VOLUME))


def redirect(container: Fields) -> None:
    set_mounts(container, [fields_of(_CLIENT_MOUNT)])


def set_mounts(container: Fields, mounts: Sequence[Fields]) -> None:
    others = [each for each in items_at(container, "volumeMounts") if _path_in_folder(each) is None]
    container["volumeMounts"] = [*others, *mounts]


def _path_in_folder(mount: Fields) -> str | None:
    path = posixpath.normpath(f"/{text_at(mount, 'mountPath').lstrip('/')}")
    # In most images /var/run is a link to /run.
    for folder in (SERVICE_ACCOUNT_PATH, SERVICE_ACCOUNT_PATH.removeprefix("/var")):
        if f"{path}/".startswith(f"{folder}/"):
            return path.removeprefix(folder)
    return None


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
