"""Runs a kubeconfig's exec plugin.

The kubernetes library's runner has no timeout, and goes on anonymously when a plugin fails.
"""

import base64
import json
import shutil
import subprocess
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

from cachesvc.config.document import first_document
from cachesvc.config.errors import ConfigError
from cachesvc.upstream.auth.kubeconfig import Stanza, read_file

_TIMEOUT = 60


def run_plugin(plugin: Stanza, cluster: Stanza, environ: Mapping[str, str]) -> tuple[Stanza, float | None]:
    """The credentials as keys of a kubeconfig user, and the Unix time at which they expire."""
    if not plugin.get("command"):
        raise ConfigError("its exec plugin is malformed: it has no command")
    command = [plugin["command"], *map(str, plugin.get("args") or ())]
    spec: Stanza = {"interactive": False}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    env = {**environ, **{item["name"]: _text(item.get("value")) for item in plugin.get("env") or ()}}
    env["KUBERNETES_EXEC_INFO"] = json.dumps(request)
    try:
        done = subprocess.run(
            command,
            # As in Go, the plugin's own PATH does not hide the plugin.
            executable=shutil.which(command[0], path=environ.get("PATH")),
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            timeout=_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise ConfigError(f"exec plugin {command[0]} gave no answer in {_TIMEOUT} s") from None
    except OSError as error:
        hint = plugin.get("installHint") or "Install it, or fix its path."
        raise ConfigError(f"cannot run exec plugin {command[0]}: {error.strerror}. {hint}") from None
    if done.returncode:
        raise ConfigError(
            f"exec plugin {command[0]} exited with {done.returncode}; run it by hand to see why"
        )

    user: Stanza = {}
    try:
        status = _decode(done.stdout)["status"]
        if status.get("token"):
            user["token"] = status["token"]
        if status.get("clientCertificateData"):
            user["client-certificate-data"] = _base64(status["clientCertificateData"].encode())
            user["client-key-data"] = _base64(status["clientKeyData"].encode())
        if user:
            return user, _expiry(status.get("expirationTimestamp"))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, yaml.YAMLError):
        pass  # Its output may hold a token, so the error leaves it out.
    raise ConfigError(f"exec plugin {command[0]} printed no ExecCredential with a token or a certificate")


def _decode(output: bytes) -> Any:
    try:
        return json.loads(output)
    except ValueError:
        return first_document(output)


def _expiry(timestamp: str | None) -> float | None:
    """A plugin written in Go may print its zero time, in the year 1, for never."""
    moment = datetime.fromisoformat(timestamp) if timestamp else None
    return moment.timestamp() if moment and moment.year > 1 else None


def _text(value: object) -> str:
    return "" if value is None else str(value)


def _cluster_info(cluster: Stanza) -> Stanza:
    keys = (
        "server",
        "tls-server-name",
        "insecure-skip-tls-verify",
        "certificate-authority-data",
        "proxy-url",
        "disable-compression",
    )
    info = {key: cluster[key] for key in keys if key in cluster}
    if "certificate-authority" in cluster:
        info.setdefault(
            "certificate-authority-data", _base64(read_file(Path(cluster["certificate-authority"])))
        )
    for extension in cluster.get("extensions") or ():
        if extension.get("name") == "client.authentication.k8s.io/exec":
            info["config"] = extension.get("extension")
    return info


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
