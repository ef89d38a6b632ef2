"""URL paths, read as the apiserver reads them."""

import functools
import itertools
import posixpath
import re
from urllib.parse import unquote

from msgspec import Struct

from cachesvc.kube.resources import Resource

_TUNNELS = frozenset({"exec", "attach", "portforward", "proxy"})
_HINT_OF_TUNNEL = re.compile("|".join(["%", *_TUNNELS]))
_SEPARATOR_IN_HIDING = re.compile(r"[%\\;]")
_LONGEST_REMEMBERED = 512
_ODD_SEGMENTS = frozenset({"", ".", ".."})
# The apiserver lists and watches all namespaces for an empty one, which a client's unset variable gives.
_EMPTY_NAMESPACE = re.compile(r"^(/api(?:s/[^/]+)?/[^/]+(?:/watch)?)/namespaces/(?=/[^/]+/?$)")

# These ask who the caller is, or what it may do. They are POSTs, but store nothing.
_SELF_REVIEWS = frozenset(
    {
        b"/apis/authentication.k8s.io/v1/selfsubjectreviews",
        b"/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
        b"/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
    }
)


class Target(Struct, frozen=True, gc=False):
    resource: Resource
    namespace: str = ""
    name: str = ""
    subresource: str = ""
    legacy_watch: bool = False
    # Spelt in a way that only the apiserver can judge: dot segments, doubled slashes, a stray %, bad UTF-8.
    odd: bool = False


def object_key(namespace: str, name: str) -> str:
    """Keys sort in the order of the apiserver's lists."""
    return f"{namespace}/{name}" if namespace else name


def parse_path(path: str) -> Target | None:
    """`path` is percent-decoded. None for all that is not a resource, such as discovery."""
    parent, _, name = path.rpartition("/")
    is_plain = name and name[0] != "." and "%" not in name and name.isascii()
    if not is_plain or len(path) > _LONGEST_REMEMBERED:
        return _parse_whole(path)
    # Most paths name a collection that an earlier one named, or an object in it.
    if collection := _plain_collection(parent):
        return Target(collection.resource, collection.namespace, name)
    return _plain_collection(path) or _parse_whole(path)


@functools.lru_cache(maxsize=2048)
def _plain_collection(path: str) -> Target | None:
    """Set only if one more segment would be an object's name."""
    target = _parse_whole(f"{path}/name")
    if not target or target.name != "name" or target.subresource or target.legacy_watch or target.odd:
        return None
    return Target(target.resource, target.namespace)


def _parse_whole(path: str) -> Target | None:
    parts = path.removesuffix("/").split("/")[1:]
    odd = "%" in path or "\ufffd" in path or not _ODD_SEGMENTS.isdisjoint(parts)
    if odd:
        parts = posixpath.normpath("/" + _EMPTY_NAMESPACE.sub(r"\1", path).lstrip("/")).split("/")[1:]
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
    if not _HINT_OF_TUNNEL.search(path.lower()):
        return False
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


def is_plain_tunnel(path: str) -> bool:
    """True if `path` is exec, attach, portforward or proxy, and no server could read it as anything else."""
    # The apiserver cleans nothing: for a custom resource, widgets/NAME//exec is the object itself.
    target = parse_path("/".join(["", *itertools.takewhile(_is_usual_segment, path.split("/")[1:])]))
    if target is None or target.legacy_watch or target.subresource not in _TUNNELS:
        return False
    decoded = unquote(unquote(path))
    return ".." not in re.split(r"[/\\;]", decoded) and unquote(decoded) == decoded


def _is_usual_segment(segment: str) -> bool:
    return segment not in _ODD_SEGMENTS and _SEPARATOR_IN_HIDING.search(segment) is None


def _names_tunnel(target: Target | None) -> bool:
    if target is None:
        return False
    subresource = target.subresource.partition(";")[0].strip().lower()
    # Old apiservers took proxy as a prefix: /api/v1/proxy/nodes/NAME.
    return subresource in _TUNNELS or (target.resource.plural.lower() == "proxy" and bool(target.name))


def is_self_review(method: str, raw_path: bytes) -> bool:
    """Only as spelt here: a server on the way might read any other spelling as another path."""
    return method == "POST" and raw_path in _SELF_REVIEWS
