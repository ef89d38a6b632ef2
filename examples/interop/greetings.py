"""The user's side: Greetings and their ConfigMaps, straight on the apiserver."""

from tests.support.waiting import wait_until

# Long enough for a JVM to start on a busy machine, and for a client's backoff after an outage.
TIMEOUT = 120


class Greetings:
    def __init__(self, api, namespace):
        self._api = api
        self._greetings = f"/apis/example.com/v1/namespaces/{namespace}/greetings"
        self._configmaps = f"/api/v1/namespaces/{namespace}/configmaps"

    def create(self, name, message):
        body = {"apiVersion": "example.com/v1", "kind": "Greeting", "metadata": {"name": name}}
        self._api.post(self._greetings, body | {"spec": {"message": message}}).ok()

    def edit(self, name, message):
        self._api.patch(f"{self._greetings}/{name}", {"spec": {"message": message}}).ok()

    def delete(self, name):
        self._api.delete(f"{self._greetings}/{name}").ok()

    def configmap(self, name):
        return self._api.get(f"{self._configmaps}/{name}")

    def edit_configmap(self, name, patch):
        self._api.patch(f"{self._configmaps}/{name}", patch).ok()

    def delete_configmap(self, name):
        self._api.delete(f"{self._configmaps}/{name}").ok()

    def wait_reconciled(self, name):
        def reconciled():
            greeting = self._api.get(f"{self._greetings}/{name}").ok().json
            configmap = self._api.get(f"{self._configmaps}/{name}").ok().json
            assert configmap["data"] == greeting["spec"]
            owners = configmap["metadata"].get("ownerReferences", [])
            assert [owner["uid"] for owner in owners] == [greeting["metadata"]["uid"]]
            assert greeting.get("status", {}).get("observedGeneration") == greeting["metadata"]["generation"]
            return True

        wait_until(reconciled, TIMEOUT, interval=0.2)

    def clear(self):
        self._api.delete(self._greetings).ok()
        self._api.delete(self._configmaps).ok()
