"""Finds the cluster and user to connect as, by kubectl's rules, and reads the files that they name."""

import contextlib
import os
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from cachesvc.config.document import first_document
from cachesvc.config.errors import ConfigError, did_you_mean

SERVICE_ACCOUNT_DIR = "/var/run/secrets/kubernetes.io/serviceaccount"

_SECTIONS = {"clusters": "cluster", "users": "user", "contexts": "context"}
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")

Stanza = dict[str, Any]

Stamp = tuple[int, int, int] | None

_from_pipes: dict[Path, bytes] = {}


class NoTokenError(ConfigError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"this pod has no service account token in {path.parent};"
            " set automountServiceAccountToken: true, or pass --kubeconfig"
        )
        self.path = path


@dataclass(frozen=True)
class KubeContext:
    """One context's cluster and user, with absolute paths."""

    origin: str
    name: str | None
    cluster: Stanza
    user: Stanza
    kubeconfigs: tuple[Path, ...] = ()
    # The pod's own, or the context's.
    namespace: str = "default"
    # Only for a pod's service account.
    account_folder: Path | None = None

    @property
    def files(self) -> tuple[Path, ...]:
        named = (entry.get(key) for entry in (self.cluster, self.user) for key in _PATH_KEYS)
        return (*self.kubeconfigs, *(Path(path) for path in named if path))

    def stamps(self) -> list[Stamp]:
        """They change when the files do."""
        return list(map(_stamp, self.files))


def select(kubeconfig: str | None, context: str | None, environ: Mapping[str, str]) -> KubeContext:
    if kubeconfig:
        paths = [_expanded(kubeconfig)]
    elif environ.get("KUBECONFIG"):
        paths = [_expanded(path) for path in environ["KUBECONFIG"].split(os.pathsep) if path]
    elif environ.get("KUBERNETES_SERVICE_HOST") and not context:
        return _in_cluster(environ)
    else:
        paths = [_expanded("~/.kube/config")]
    origin = f"kubeconfig {os.pathsep.join(map(str, paths))}"
    if not any(os.path.exists(path) for path in paths):  # noqa: PTH110 (Path.exists can raise)
        raise ConfigError(f"{origin} does not exist; pass --kubeconfig, set KUBECONFIG, or run in a pod")

    current, entries = _merge(paths)
    context = context or current
    if not context:
        raise ConfigError(f"{origin} has no current-context; pass --context")

    def lookup(kind: str, name: object) -> Stanza:
        known = entries[kind]
        if str(name) not in known:
            hint = did_you_mean(str(name), known) or f"; it has {', '.join(known) or 'none'}"
            raise ConfigError(f"{origin} has no {kind} named {name!r}{hint}")
        return known[str(name)]

    chosen = lookup("context", context)
    cluster = lookup("cluster", chosen.get("cluster"))
    # kubectl ignores the user of a plain HTTP server. Elsewhere it would ask for a password.
    needless = (
        str(cluster.get("server")).startswith("http://") and str(chosen.get("user")) not in entries["user"]
    )
    user = lookup("user", chosen["user"]) if chosen.get("user") and not needless else {}
    return KubeContext(
        origin, context, cluster, user, tuple(paths), str(chosen.get("namespace") or "default")
    )


def _expanded(path: str) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises if there is no such home)


def _in_cluster(environ: Mapping[str, str]) -> KubeContext:
    folder = Path(environ.get("CACHESVC_SERVICE_ACCOUNT_DIR") or SERVICE_ACCOUNT_DIR).absolute()
    if not os.path.exists(folder / "token"):  # noqa: PTH110
        raise NoTokenError(folder / "token")
    host, port = environ["KUBERNETES_SERVICE_HOST"], environ.get("KUBERNETES_SERVICE_PORT") or "443"
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = {"server": server, "certificate-authority": str(folder / "ca.crt")}
    try:
        namespace = (folder / "namespace").read_text().strip()
    except (OSError, ValueError):
        namespace = ""
    user = {"tokenFile": str(folder / "token")}
    return KubeContext("the pod's service account", None, cluster, user, (), namespace or "default", folder)


def _merge(paths: list[Path]) -> tuple[str, dict[str, dict[str, Stanza]]]:
    """The first file to set anything wins, and files that do not exist are skipped."""
    current = ""
    entries: dict[str, dict[str, Stanza]] = {kind: {} for kind in _SECTIONS.values()}
    for path in paths:
        try:
            document: Any = first_document(read_file(path)) or {}
            current = current or str(document.get("current-context") or "")
            for section, kind in _SECTIONS.items():
                for named in filter(None, document.get(section) or ()):
                    entry = _anchored(named.get(kind) or {}, path.absolute().parent)
                    entries[kind].setdefault(str(named.get("name", "")), entry)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise ConfigError(f"cannot read kubeconfig {path}: {error.strerror}") from None
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            # The parser's own message quotes the line, which may hold a token.
            mark = getattr(error, "problem_mark", None)
            where = f" at line {mark.line + 1}" if mark else ""
            raise ConfigError(f"kubeconfig {path} is not valid YAML{where}; check it with kubectl") from None
        except (AttributeError, KeyError, TypeError):
            raise ConfigError(
                f"{path} is not a kubeconfig: it needs lists of named clusters and contexts"
            ) from None
    return current, entries


def _anchored(entry: Stanza, folder: Path) -> Stanza:
    """Relative paths count from the file that names them."""
    entry = {key: value for key, value in entry.items() if value not in (None, "")}
    entry |= {key: str(folder / entry[key]) for key in _PATH_KEYS if key in entry}
    if "/" in (entry.get("exec", {}).get("command") or ""):
        entry["exec"] = entry["exec"] | {"command": str(folder / entry["exec"]["command"])}
    return entry


def read_file(path: Path) -> bytes:
    """It may be a pipe, as in `--kubeconfig <(…)`. One that has nothing more gives what it gave last."""
    if not is_pipe(path):
        return path.read_bytes()
    # Only the first read waits for a writer: there may never be another.
    with os.fdopen(os.open(path, os.O_NONBLOCK if path in _from_pipes else os.O_RDONLY), "rb") as pipe:
        os.set_blocking(pipe.fileno(), True)
        _from_pipes[path] = pipe.read() or _from_pipes.get(path, b"")
    return _from_pipes[path]


def is_pipe(path: Path) -> bool:
    return stat.S_ISFIFO(path.stat().st_mode)


def _stamp(path: Path) -> Stamp:
    with contextlib.suppress(OSError, ValueError):
        if not stat.S_ISFIFO((status := path.stat()).st_mode):
            return status.st_ino, status.st_mtime_ns, status.st_size
    return None
