"""How a container finds the apiserver and its token, and how to point it at the sidecar instead."""

import posixpath
from collections.abc import Sequence

from cachesvc.inject.sidecar import CLIENT_VOLUME
from cachesvc.inject.values import Fields, fields_at, fields_of, items_at, named, not_named, text_at

SERVICE_ACCOUNT_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"
_HOST, _PORT = "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"


def own_address(container: Fields) -> list[Fields]:
    """The variables that it has in place of the kubelet's."""
    variables = items_at(container, "env")
    return [*named(variables, _HOST)[-1:], *named(variables, _PORT)[-1:]]


def own_token_mounts(container: Fields) -> list[Fields]:
    """What it mounts as the service account's folder, or inside that."""
    return [mount for mount in items_at(container, "volumeMounts") if _path_in_folder(mount) is not None]


def token_mounts(container: Fields, volumes: Sequence[Fields], automounted: bool) -> list[Fields] | None:
    """What another container must mount to have the same token. None if this one has none."""
    mounts = own_token_mounts(container)
    paths = {_path_in_folder(mount): mount for mount in mounts}
    mount = paths.get("/token") or paths.get("")
    if mount is None:
        return mounts if automounted else None
    has_token = any(map(_holds_token, named(volumes, text_at(mount, "name"))))
    return mounts if has_token else None


def uses_kubeconfig(container: Fields) -> bool:
    variables = named(items_at(container, "env"), "KUBECONFIG")[-1:]
    return any(text_at(each, "value") or fields_at(each, "valueFrom") for each in variables)


def has_kubeconfig_flag(container: Fields) -> bool:
    lists = (container.get("command"), container.get("args"))
    words = (word for each in lists if isinstance(each, list) for word in each if isinstance(word, str))
    return any(word.lstrip("-").partition("=")[0] == "kubeconfig" and word[-1] != "=" for word in words)


def is_redirected(container: Fields) -> bool:
    return bool(named(own_token_mounts(container), CLIENT_VOLUME))


def redirect(container: Fields, tls_port: int) -> None:
    address = [{"name": _HOST, "value": "127.0.0.1"}, {"name": _PORT, "value": str(tls_port)}]
    # The admission plugin adds the real folder unless this path matches its own exactly.
    mount = {"name": CLIENT_VOLUME, "mountPath": SERVICE_ACCOUNT_PATH, "readOnly": True}
    set_access(container, list(map(fields_of, address)), [fields_of(mount)])


def set_access(container: Fields, address: Sequence[Fields], mounts: Sequence[Fields]) -> None:
    other_mounts = [each for each in items_at(container, "volumeMounts") if _path_in_folder(each) is None]
    # First, because `$(NAME)` in a variable sees only those before it.
    container["env"] = [*address, *not_named(items_at(container, "env"), _HOST, _PORT)]
    container["volumeMounts"] = [*other_mounts, *mounts]


def _path_in_folder(mount: Fields) -> str | None:
    path = posixpath.normpath(f"/{text_at(mount, 'mountPath').lstrip('/')}")
    # In most images /var/run is a link to /run.
    for folder in (SERVICE_ACCOUNT_PATH, SERVICE_ACCOUNT_PATH.removeprefix("/var")):
        if f"{path}/".startswith(f"{folder}/"):
            return path.removeprefix(folder)
    return None


def _holds_token(volume: Fields) -> bool:
    """An emptyDir there is how a pod hides the token from one container."""
    sources = [volume, *items_at(fields_at(volume, "projected"), "sources")]
    return any(fields_at(each, kind) for each in sources for kind in ("serviceAccountToken", "secret", "csi"))
