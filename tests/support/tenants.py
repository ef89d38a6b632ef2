"""Tenant namespaces, and a service account that has rights in them alone."""

import uuid

from tests.support.identities import Account
from tests.support.waiting import wait_until

RBAC = "/apis/rbac.authorization.k8s.io/v1"
SELECTORS = "/cachesvc/v1/selectors"


class Operator:
    """It may list and watch Namespaces, and do anything where `grant` has bound it."""

    def __init__(self, api):
        self._api = api
        account = Account(api, "default", reader=False)
        self.user, self.token, self._role = account.user, account.token, account.user.rpartition(":")[2]
        rules = {
            self._role: {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]},
            f"{self._role}-namespaces": {
                "apiGroups": [""],
                "resources": ["namespaces"],
                "verbs": ["list", "watch"],
            },
        }
        for name, rule in rules.items():
            api.post(f"{RBAC}/clusterroles", {"metadata": {"name": name}, "rules": [rule]}).ok()
        api.post(f"{RBAC}/clusterrolebindings", self._binding(f"{self._role}-namespaces")).ok()
        self._wait_for("/api/v1/namespaces?limit=1", 200)

    def grant(self, namespace):
        self._api.post(f"{RBAC}/namespaces/{namespace}/rolebindings", self._binding(self._role)).ok()
        self._wait_for(f"/api/v1/namespaces/{namespace}/configmaps", 200)

    def revoke(self, namespace):
        self._api.delete(f"{RBAC}/namespaces/{namespace}/rolebindings/{self._role}").ok()
        self._wait_for(f"/api/v1/namespaces/{namespace}/configmaps", 403)

    def _binding(self, role):
        subjects = [{"kind": "User", "name": self.user}]
        return {
            "metadata": {"name": role},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": subjects,
        }

    def _wait_for(self, path, status):
        wait_until(lambda: self._api.get(path, {"Impersonate-User": self.user}).status == status)


class Tenancy:
    """The namespaces with one label, which no other test uses."""

    def __init__(self, api, operator):
        self._api, self._operator = api, operator
        self.value = f"t{uuid.uuid4().hex[:8]}"
        self.selector = f"tenant={self.value}"

    def create(self, suffix, joined=True, granted=True):
        namespace = f"{self.value}-{suffix}"
        self._api.post("/api/v1/namespaces", {"metadata": {"name": namespace}}).ok()
        if granted:
            self._operator.grant(namespace)
        if joined:
            self.join(namespace)
        return namespace

    def join(self, namespace):
        self._label(namespace, self.value)

    def leave(self, namespace):
        self._label(namespace, None)

    def _label(self, namespace, value):
        self._api.patch(f"/api/v1/namespaces/{namespace}", {"metadata": {"labels": {"tenant": value}}}).ok()


def selectors_of(sidecar):
    return sidecar.get(SELECTORS).ok().json["items"]


def entered(sidecar):
    """For each selector, the namespaces that its views show."""
    return [[it["namespace"] for it in each["members"] if it["entered"]] for each in selectors_of(sidecar)]


def warnings_of(response):
    return "\n".join(response.headers.get_all("Warning") or ())
