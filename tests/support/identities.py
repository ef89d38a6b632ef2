"""Kubeconfigs, exec plugins and service accounts to connect with."""

import json
import uuid

from tests.support.waiting import wait_until


def replace(path, text):
    """In one step, so that no reader sees half of it."""
    draft = path.with_name(f"{path.name}.new")
    draft.write_text(text)
    draft.replace(path)
    return path


def write_kubeconfig(path, cluster, user):
    config = {
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": cluster}],
        "users": [{"name": "only", "user": user}],
    }
    return replace(path, json.dumps(config))


def project(folder, generation, token, ca, namespace="default"):
    """Swaps a volume's files as the kubelet does."""
    (folder / generation).mkdir(parents=True)
    for name, text in {"token": token, "ca.crt": ca, "namespace": namespace}.items():
        (folder / generation / name).write_text(text)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..data_tmp").symlink_to(generation)
    (folder / "..data_tmp").replace(folder / "..data")


class Plugin:
    """An exec plugin that prints what it was last told to, and counts its runs."""

    def __init__(self, folder, **status):
        self._output, self._runs = folder / "plugin-output", folder / "plugin-runs"
        self._runs.touch()
        self.issue(**status)
        arguments = ["-c", 'echo >> "$0"; cat "$1"', str(self._runs), str(self._output)]
        self.user = {
            "exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/sh", "args": arguments}
        }

    @property
    def runs(self):
        return len(self._runs.read_text())

    def issue(self, **status):
        credential = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
        replace(self._output, json.dumps(credential | {"status": status}))


class Account:
    """A service account that may read its namespace's ConfigMaps, if `reader`, and nothing else."""

    def __init__(self, api, namespace, reader=True):
        name = f"account-{uuid.uuid4().hex[:8]}"
        self.user = f"system:serviceaccount:{namespace}:{name}"
        self._api, self._path = api, f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}"
        api.post(self._path.rpartition("/")[0], {"metadata": {"name": name}}).ok()
        if reader:
            rbac = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}"
            rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list", "watch"]}
            api.post(f"{rbac}/roles", {"metadata": {"name": name}, "rules": [rule]}).ok()
            binding = {
                "roleRef": {"kind": "Role", "name": name},
                "subjects": [{"kind": "User", "name": self.user}],
            }
            api.post(f"{rbac}/rolebindings", {"metadata": {"name": name}, **binding}).ok()
            path = f"/api/v1/namespaces/{namespace}/configmaps"
            wait_until(lambda: api.get(path, {"Impersonate-User": self.user}).ok())
        self.token = self.new_token()

    def new_token(self):
        return self._api.post(f"{self._path}/token", {"spec": {}}).ok().json["status"]["token"]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def whoami(client, headers=None):
    """The user that the apiserver sees."""
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    answer = client.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", review, headers).ok()
    return answer.json["status"]["userInfo"]["username"]
