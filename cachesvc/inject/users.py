"""Who the sidecar runs as. It follows the pod, whose policies and file owners then stay as they were."""

from cachesvc.inject.values import Fields, fields_at, integer_at, items_at


def security_context(spec: Fields) -> dict[str, object]:
    """With no user here or on the pod, the cluster assigns one, or the image's applies."""
    pod = fields_at(spec, "securityContext")
    ids = {key: _sidecars(spec, key) for key in ("runAsUser", "runAsGroup")}
    context: dict[str, object] = {
        "runAsNonRoot": ids["runAsUser"] != 0,
        **{key: each for key, each in ids.items() if each != integer_at(pod, key)},
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    # Some policies forbid any profile, as OpenShift's anyuid does.
    if any(fields_at(each, "seccompProfile") for each in (pod, *_contexts(spec))):
        context["seccompProfile"] = {"type": "RuntimeDefault"}
    return context


def sidecar_can_read(spec: Fields, mode: int, is_projected_token: bool) -> bool:
    """A file that the kubelet writes into a volume."""
    pod = fields_at(spec, "securityContext")
    if integer_at(pod, "fsGroup") is not None or (
        is_projected_token and _shared(spec, "runAsUser") is not None
    ):
        return True
    if _sidecars(spec, "runAsUser") == 0:
        return bool(mode & 0o400)
    # A user with no group and no entry in the image's /etc/passwd is in root's group.
    has_own_user = _sidecars(spec, "runAsUser") is not None
    group = _sidecars(spec, "runAsGroup")
    return bool(mode & (0o040 if group == 0 or (group is None and has_own_user) else 0o004))


def _contexts(spec: Fields) -> list[Fields]:
    containers = (*items_at(spec, "containers"), *items_at(spec, "initContainers"))
    return [fields_at(each, "securityContext") for each in containers]


def _shared(spec: Fields, key: str) -> int | None:
    pods = integer_at(fields_at(spec, "securityContext"), key)
    ids = {pods if (own := integer_at(each, key)) is None else own for each in _contexts(spec)}
    return ids.pop() if len(ids) == 1 else None


def _sidecars(spec: Fields, key: str) -> int | None:
    shared = _shared(spec, key)
    return integer_at(fields_at(spec, "securityContext"), key) if shared is None else shared
