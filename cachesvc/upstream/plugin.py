"""Runs a kubeconfig's exec plugin.

The kubernetes library's runner has no timeout, and goes on anonymously when a plugin fails.
"""

import base64
import json
import subprocess
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from cachesvc.config.errors import ConfigError
from cachesvc.upstream.kubeconfig import Entry

_TIMEOUT = 60


def run_plugin(plugin: Entry, cluster: Entry, environ: Mapping[str, str]) -> tuple[Entry, float | None]:
    """The credentials as keys of a kubeconfig user, and the Unix time at which they expire."""
    command = [plugin["command"], *map(str, plugin.get("args") or ())]
    spec: Entry = {"interactive": False}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    env = {**environ, **{item["name"]: str(item["value"]) for item in plugin.get("env") or ()}}
    env["KUBERNETES_EXEC_INFO"] = json.dumps(request)
    try:
        done = subprocess.run(
            command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, timeout=_TIMEOUT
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

    user: Entry = {}
    try:
        status = json.loads(done.stdout)["status"]
        if status.get("token"):
            user["token"] = status["token"]
        if status.get("clientCertificateData"):
            user["client-certificate-data"] = _base64(status["clientCertificateData"].encode())
            user["client-key-data"] = _base64(status["clientKeyData"].encode())
        expiry = status.get("expirationTimestamp")
        if user:
            return user, datetime.fromisoformat(expiry).timestamp() if expiry else None
    except (ValueError, KeyError, TypeError, AttributeError):
        pass  # Its output may hold a token, so the error leaves it out.
    raise ConfigError(f"exec plugin {command[0]} printed no ExecCredential with a token or a certificate")


def _cluster_info(cluster: Entry) -> Entry:
    keys = (
        "server",
        "tls-server-name",
        "insecure-skip-tls-verify",
        "certificate-authority-data",
        "proxy-url",
    )
    info = {key: cluster[key] for key in keys if key in cluster}
    if "certificate-authority" in cluster:
        info.setdefault(
            "certificate-authority-data", _base64(Path(cluster["certificate-authority"]).read_bytes())
        )
    for extension in cluster.get("extensions") or ():
        if extension.get("name") == "client.authentication.k8s.io/exec":
            info["config"] = extension.get("extension")
    return info


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
