"""URL paths, read as the apiserver reads them."""

import posixpath
from dataclasses import dataclass
from urllib.parse import unquote

from cachesvc.kube.resources import Resource

_TUNNELS = frozenset({"exec", "attach", "portforward", "proxy"})
_ODD_SEGMENTS = frozenset({"", ".", ".."})


@dataclass(slots=True)
class Target:
    resource: Resource
    namespace: str = ""
    name: str = ""
    subresource: str = ""
    legacy_watch: bool = False
    # Spelt in a way that only the apiserver can judge: dot segments, doubled slashes, a stray %, bad UTF-8.
    odd: bool = False


def parse_path(path: str) -> Target | None:
    """`path` is percent-decoded. None for all that is not a resource, such as discovery."""
    parts = path.removesuffix("/").split("/")[1:]
    odd = "%" in path or "\ufffd" in path or not _ODD_SEGMENTS.isdisjoint(parts)
    if odd:
        parts = posixpath.normpath("/" + path.lstrip("/")).split("/")[1:]
    if len(parts) > 2 and parts[0] == "api":
        group, version, rest = "", parts[1], parts[2:]
    elif len(parts) > 3 and parts[0] == "apis":
        group, version, rest = parts[1], parts[2], parts[3:]
    else:
        return None
    legacy_watch = rest[0] == "watch" and len(rest) > 1
    if legacy_watch:
        del rest[0]
    namespace = ""
    if len(rest) > 2 and rest[0] == "namespaces" and rest[2] not in ("status", "finalize"):
        namespace = rest[1]
        del rest[:2]
    name = rest[1] if len(rest) > 1 else ""
    subresource = rest[2] if len(rest) > 2 else ""
    return Target(Resource(group, version, rest[0]), namespace, name, subresource, legacy_watch, odd)


def opens_tunnel(path: str) -> bool:
    """True if any server on the way could read `path` as exec, attach, portforward or proxy."""
    for _ in range(8):
        spellings = {path, path.replace("\\", "/")}
        # Without cleaning too: the apiserver hands what follows /proxy/ on, dot segments included.
        spellings |= {"/".join(part for part in each.split("/") if part != "..") for each in spellings}
        if any(_names_tunnel(parse_path(spelling)) for spelling in spellings):
            return True
        if unquote(path) == path:
            return False
        path = unquote(path)
    return True


def _names_tunnel(target: Target | None) -> bool:
    if target is None:
        return False
    subresource = target.subresource.partition(";")[0].strip().lower()
    # Old apiservers took proxy as a prefix: /api/v1/proxy/nodes/NAME.
    return subresource in _TUNNELS or (target.resource.plural.lower() == "proxy" and bool(target.name))
