"""What an operator on merged views is shown, and what it then asks of the apiserver."""

_PROBE = "write-probe"


def namespaces_in(sidecar, collection):
    return {item["metadata"]["namespace"] for item in sidecar.get(collection).ok().json["items"]}


def holds_writes(sidecar, namespace):
    response = sidecar.delete(f"/api/v1/namespaces/{namespace}/configmaps/{_PROBE}")
    return response.status == 403 and response.outcome == "refused"


def requests_of(operator, audit, namespace):
    """Leaves out those of `holds_writes`."""
    requests = audit.requests(f"/namespaces/{namespace}/")
    return [
        it for it in requests if it["user"]["username"] == operator.user and _PROBE not in it["requestURI"]
    ]


def writes_of(operator, audit, namespace):
    return [
        it for it in requests_of(operator, audit, namespace) if it["verb"] not in ("get", "list", "watch")
    ]
