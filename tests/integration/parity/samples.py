"""The objects that the parity tests read. Each selectable field differs between two of them."""

import base64

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.objects import configmap, custom, pod

LABELS = {
    "bare": {},
    "blank": {"app": "", "in": "notin"},
    "db": {"app": "db", "tier": "back", "n": "10"},
    "web": {"app": "web", "tier": "front", "n": "2", "example.com/team": "a"},
    "web-2": {"app": "web", "n": "007"},
    "web.3": {"app": "Web", "n": "x", "tier": "back"},
    "web0": {"n": "9223372036854775808"},
}
AWKWARD_TEXT = '<a href="x">&amp;</a> \\ \t\n \x00 é 日本 \u2028 \U0001f600 {"kind":"Pod"}'
AWKWARD_NUMBERS = [0, -1, 2**63 - 1, 0.1, 1e21, 1.5e-9]


def configmaps():
    return [configmap(name, labels, {"text": AWKWARD_TEXT}) for name, labels in LABELS.items()]


def widgets(group, kind="Widget"):
    content = {"text": AWKWARD_TEXT, "numbers": AWKWARD_NUMBERS, "empty": [{}, [], None]}
    # A member that sorts before apiVersion comes first on the wire.
    return [custom(group, name, labels, kind, **content) | {"a": 1} for name, labels in LABELS.items()]


def named(name, labels=None, **members):
    return {"metadata": {"name": name, "labels": labels or {}}, **members}


def template():
    return {"metadata": {"labels": {"app": "web"}}, "spec": pod("")["spec"]}


def namespaced(namespace):
    """Objects by resource. A `status` is written after its object."""
    placed = {"nodeName": "node-1", "restartPolicy": "Never", "schedulerName": "mine", "hostNetwork": True}
    running = {"phase": "Running", "podIP": "10.0.0.1", "podIPs": [{"ip": "10.0.0.1"}, {"ip": "fd00::1"}]}
    involved = {"kind": "Pod", "namespace": namespace, "name": "web", "uid": "u-1", "apiVersion": "v1"}
    involved |= {"resourceVersion": "7", "fieldPath": "spec.containers{a=b,c\\d}"}
    reported = {"reason": "Pulled", "type": "Warning", "reportingComponent": "kubelet"}
    job = {"suspend": True, "template": {"spec": pod("", restartPolicy="Never")["spec"]}}
    selector = {"matchLabels": {"app": "web"}}
    return {
        "v1/configmaps": configmaps(),
        "v1/pods": [
            pod("bare"),
            pod("db", LABELS["db"]) | {"status": {"nominatedNodeName": "node-2"}},
            pod("web", LABELS["web"], serviceAccountName="robot", **placed) | {"status": running},
        ],
        "v1/events": [
            named("bare", involvedObject={"namespace": namespace}, source={"component": "scheduler"}),
            named("web", involvedObject=involved, **reported),
        ],
        "v1/secrets": [named("bare"), named("web", type="example.com/token", stringData={"a": "b"})],
        "v1/services": [
            named("bare", spec={"type": "ExternalName", "externalName": "example.com"}),
            named("db", spec={"clusterIP": "None"}),
            named("web", spec={"ports": [{"port": 80}]}),
        ],
        "v1/replicationcontrollers": [
            named("bare", spec={"replicas": 0, "template": template()}),
            named("web", spec={"replicas": 0, "template": template()}, status={"replicas": 3}),
        ],
        "batch/v1/jobs": [named("bare", spec=job), named("web", spec=job, status={"succeeded": 2})],
        "apps/v1/deployments": [
            named("web", LABELS["web"], spec={"paused": True, "selector": selector, "template": template()})
        ],
        "rbac.authorization.k8s.io/v1/roles": [named("web"), named('a:b c+é"?#=,\\')],
    }


def cluster_scoped(name):
    request = {"request": _signing_request(), "usages": ["client auth"]}
    return {
        "v1/nodes": [named(name), named(f"{name}-b", spec={"unschedulable": True})],
        "certificates.k8s.io/v1/certificatesigningrequests": [
            named(name, spec=request | {"signerName": "example.com/a"}),
            named(f"{name}-b", spec=request | {"signerName": "example.com/b"}),
        ],
        "scheduling.k8s.io/v1/priorityclasses": [named(name, value=1)],
    }


def _signing_request():
    builder = x509.CertificateSigningRequestBuilder(x509.Name.from_rfc4514_string("CN=sample"))
    request = builder.sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
    return base64.b64encode(request.public_bytes(serialization.Encoding.PEM)).decode()
