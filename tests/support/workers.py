"""A queue, as its workers see it."""

from tests.support.waiting import wait_until

QUEUES = "/cachesvc/v1/queues"


class QueueClient:
    def __init__(self, sidecar, name):
        self.sidecar = sidecar
        self.name = name
        self.url = f"{QUEUES}/{name}"

    def ask(self, wait):
        return self.sidecar.post(f"{self.url}/next?wait={wait}", None)

    def next(self, wait="20s"):
        response = self.ask(wait)
        assert response.status == 200, (response.status, response.body)
        return response.json

    def done(self, claim, **result):
        return self.sidecar.post(f"/cachesvc/v1/claims/{claim['id']}/done", result or None)

    def renew(self, claim):
        return self.sidecar.post(f"/cachesvc/v1/claims/{claim['id']}/renew", None)

    def trigger(self, namespace, name, **more):
        return self.sidecar.post(f"{self.url}/keys", {"namespace": namespace, "name": name, **more})

    def patch(self, claim, path, body):
        headers = {"Content-Type": "application/merge-patch+json", "Cachesvc-Claim": claim["id"]}
        return self.sidecar.request("PATCH", path, body, headers)

    def finish(self, count=1):
        """Succeeds with that many keys, and returns their names in order."""
        claims = [self.next() for _ in range(count)]
        for claim in claims:
            assert self.done(claim).status == 204
        return [claim["name"] for claim in claims]

    def assert_empty(self):
        response = self.ask("100ms")
        assert response.status == 204, response.body

    @property
    def status(self):
        items = self.sidecar.get(QUEUES).ok().json["items"]
        assert self.name in [each["name"] for each in items]
        return next(each for each in items if each["name"] == self.name)

    def wait_for(self, timeout=30, **fields):
        def has_fields():
            status = self.status
            assert {name: status[name] for name in fields} == fields, status
            return self

        return wait_until(has_fields, timeout)


def owned_by(parent, controller=True):
    """For a child's `ownerReferences`."""
    identity = {key: parent["metadata"][key] for key in ("name", "uid")}
    return [
        {"apiVersion": parent["apiVersion"], "kind": parent["kind"], "controller": controller, **identity}
    ]
