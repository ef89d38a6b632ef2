"""What a cluster and a user say about a connection. The sole importer of `kubernetes`."""

from dataclasses import dataclass, field

from cachesvc.upstream.auth.kubeconfig import Stanza


@dataclass(frozen=True)
class Settings:
    server: str
    verifies: bool
    ca_file: str | None
    authorization: str | None = field(repr=False)
    cert_file: str | None = None
    key_file: str | None = None


def settings_of(cluster: Stanza, user: Stanza) -> Settings:
    """Certificates and keys must be named by path, and tokens given inline."""
    server, verifies = cluster["server"], not cluster.get("insecure-skip-tls-verify")
    if user.keys() == {"token"} and isinstance(user["token"], str):
        # As every pod has it. This leaves the library nothing to work out, and importing it takes 9 MiB.
        ca_file = cluster.get("certificate-authority") if server.startswith("https") else None
        return Settings(server, verifies, ca_file, f"Bearer {user['token']}")

    from kubernetes.client import Configuration
    from kubernetes.config.kube_config import KubeConfigLoader

    loaded = Configuration()
    KubeConfigLoader(_single_context(cluster, user)).load_and_set(loaded)
    authorization = loaded.get_api_key_with_prefix("BearerToken", alias="authorization")
    return Settings(server, verifies, loaded.ssl_ca_cert, authorization, loaded.cert_file, loaded.key_file)


def _single_context(cluster: Stanza, user: Stanza) -> Stanza:
    return {
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": cluster}],
        "users": [{"name": "only", "user": user}],
    }
