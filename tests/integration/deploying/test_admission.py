"""A pod that the apiserver admits is admitted after `inject` too, in the same QoS class. All are dry runs."""

import uuid
from typing import NamedTuple

import pytest

from cachesvc.config.errors import ConfigError
from tests.inject.manifests import ACCOUNT_PATH, container, injected, sidecar_of, token_volume
from tests.support.objects import crd, install_crd
from tests.support.waiting import wait_until

ADMISSION = "/apis/admissionregistration.k8s.io/v1"
SECCOMP = {"seccompProfile": {"type": "RuntimeDefault"}}
CONFINED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
NON_ROOT = {"runAsNonRoot": True, **SECCOMP}
ASSIGNED = 1000680000


def pod(*resources, context=None, each=None, **spec):
    """A container for each of `resources`. `each` is the security context of all."""
    containers = [
        container(f"c{n}", resources=it, securityContext=each) for n, it in enumerate(resources or [{}])
    ]
    return {"containers": containers, "securityContext": context, **spec}


def both(cpu, memory):
    return {"cpu": cpu, "memory": memory}


def of_every_container(rule):
    return f"(object.spec.containers + object.spec.?initContainers.orValue([])).all(c, {rule})"


GUARANTEED = {"limits": both(2, "1Gi")}
BURSTABLE = {"requests": both("100m", "256Mi"), "limits": both("200m", "512Mi")}
REQUESTS = {"requests": both("10m", "64Mi")}
OWN_TOKEN = {
    "serviceAccountName": "default",
    "containers": [container(volumeMounts=[{"name": "token", "mountPath": ACCOUNT_PATH}])],
    "volumes": [token_volume(defaultMode=0o400)],
}


class Rules(NamedTuple):
    """A namespace's. `offender` is a pod that they refuse, which shows that they are in force."""

    offender: dict | None = None
    quota: dict | None = None
    limit_range: dict | None = None
    standard: str = "privileged"
    policy: str | None = None


RULES = {
    "none": Rules(),
    "quota": Rules(pod(REQUESTS), quota={"hard": {"limits.cpu": "4", "limits.memory": "4Gi"}}),
    "request-quota": Rules(pod(), quota={"hard": {"requests.cpu": "4", "requests.memory": "4Gi"}}),
    "best-effort-only": Rules(pod(REQUESTS), quota={"hard": {"pods": "0"}, "scopes": ["NotBestEffort"]}),
    "bounds": Rules(
        pod(REQUESTS),
        limit_range={
            "min": both("100m", "100Mi"),
            "max": both("200m", "1Gi"),
            "maxLimitRequestRatio": both(2, 2),
        },
    ),
    "defaults": Rules(pod({"requests": both(3, "1Gi")}), limit_range={"default": both("300m", "300Mi")}),
    "restricted": Rules(pod(), standard="restricted"),
    # As OpenShift's restricted-v2: a user is assigned, unless the pod names one of the namespace's range.
    "assigned-uids": Rules(
        pod(each={"runAsUser": 65532}),
        policy=of_every_container(f"c.?securityContext.?runAsUser.orValue({ASSIGNED}) >= {ASSIGNED}"),
    ),
    # As its anyuid.
    "no-seccomp": Rules(
        pod(each=SECCOMP), policy=of_every_container("!c.?securityContext.?seccompProfile.hasValue()")
    ),
}

# The namespace's rules, the pod, and the cause if `inject` refuses it.
CASES = {
    "best-effort": ("none", pod()),
    "burstable": ("none", pod(BURSTABLE, {})),
    "burstable by an init container": ("none", pod(initContainers=[container("init", resources=REQUESTS)])),
    "guaranteed": ("none", pod(GUARANTEED, {"requests": both(0.5, "1G"), "limits": both("500m", "1e9")})),
    "pod-level limits": ("none", pod(resources=GUARANTEED)),
    "pod-level requests": ("none", pod(resources=REQUESTS)),
    "pod-level, guaranteed": ("none", pod(REQUESTS, resources={"requests": both(2, "1Gi"), **GUARANTEED})),
    "pod-level, with no room": ("none", pod(BURSTABLE, resources=BURSTABLE)),
    "pod-level limits that the requests fill": (
        "none",
        pod({"requests": both(2, "1Gi")}, resources=GUARANTEED),
    ),
    "pod-level limits below the sidecar's": (
        "none",
        pod(REQUESTS, resources={"limits": both("20m", "100Mi")}),
    ),
    "pod-level CPU alone": ("none", pod(resources={"limits": {"cpu": 1}})),
    "pod-level memory alone": ("none", pod(GUARANTEED, resources={"limits": {"memory": "1Gi"}})),
    "quota on limits": ("quota", pod(BURSTABLE)),
    "quota on limits, guaranteed": ("quota", pod(GUARANTEED)),
    "quota on limits, requests of zero": ("quota", pod({"requests": both(0, 0), **GUARANTEED})),
    "quota on limits, limits of zero": ("quota", pod({"limits": both(0, 0)})),
    "quota on requests, one of zero": ("request-quota", pod(REQUESTS, {"requests": both(0, 0)})),
    "quota on requests": ("request-quota", pod(REQUESTS)),
    "quota by class": ("best-effort-only", pod()),
    "limit range's bounds": ("bounds", pod(BURSTABLE)),
    "limit range's defaults": ("defaults", pod()),
    "limit range's default CPU": ("defaults", pod({"limits": {"memory": "1Gi"}})),
    "limit range's default memory": ("defaults", pod({"limits": {"cpu": 1}})),
    "limit range's defaults for one": ("defaults", pod(GUARANTEED, {})),
    "restricted by the pod": ("restricted", pod(context=NON_ROOT, each=CONFINED)),
    "restricted by each container": ("restricted", pod(each=NON_ROOT | CONFINED | {"runAsUser": 1000})),
    "assigned uid": ("assigned-uids", pod()),
    "uid of the range": ("assigned-uids", pod(each={"runAsUser": ASSIGNED + 1})),
    "any uid but no seccomp": ("no-seccomp", pod(each={"runAsUser": 0})),
    "0400 token of the pod's user": ("none", OWN_TOKEN | {"securityContext": {"runAsUser": 1000}}),
    "0400 token of root": ("none", OWN_TOKEN, "could not read token"),
    "host network": ("none", pod(hostNetwork=True), "has hostNetwork"),
    "no token": ("none", pod(automountServiceAccountToken=False), "has no token"),
}


@pytest.fixture(scope="module")
def namespaces(api):
    names = {key: f"{key}-{uuid.uuid4().hex[:8]}" for key in RULES}
    for key, rules in RULES.items():
        name = names[key]
        core, named = f"/api/v1/namespaces/{name}", {"metadata": {"name": name}}
        labels = {"pod-security.kubernetes.io/enforce": rules.standard}
        api.post("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}}).ok()
        if rules.quota:
            api.post(f"{core}/resourcequotas", named | {"spec": rules.quota}).ok()
            # No controller manager runs.
            status = {"hard": rules.quota["hard"], "used": dict.fromkeys(rules.quota["hard"], "0")}
            api.patch(f"{core}/resourcequotas/{name}/status", {"status": status}).ok()
        if rules.limit_range:
            limits = [{"type": "Container", **rules.limit_range}]
            api.post(f"{core}/limitranges", named | {"spec": {"limits": limits}}).ok()
        if rules.policy:
            pods = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
            here = {"matchLabels": {"kubernetes.io/metadata.name": name}}
            policy = {
                "matchConstraints": {"resourceRules": [pods], "namespaceSelector": here},
                "validations": [{"expression": rules.policy}],
            }
            binding = {"policyName": name, "validationActions": ["Deny"]}
            # Kubernetes 1.29 has no such API.
            if api.post(f"{ADMISSION}/validatingadmissionpolicies", named | {"spec": policy}).status == 404:
                del names[key]
            else:
                api.post(f"{ADMISSION}/validatingadmissionpolicybindings", named | {"spec": binding}).ok()
    return names


def manifest(spec, kind="Pod", version="v1"):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "operator"}, "spec": spec}


@pytest.mark.parametrize("case", CASES)
def test_admitted_pod_is_admitted_in_the_same_class_or_inject_says_why_not(api, namespaces, case):
    rules, spec, *cause = CASES[case]
    if rules not in namespaces:
        pytest.skip("needs validating admission policies")
    path = f"/api/v1/namespaces/{namespaces[rules]}/pods?dryRun=All"
    if offender := RULES[rules].offender:
        wait_until(lambda: api.post(path, manifest(offender)).status in (403, 422))
    before = api.post(path, manifest(spec)).ok().json

    if cause:
        with pytest.raises(ConfigError, match=cause[0]):
            injected(manifest(spec), only=["operator"])
    else:
        after = api.post(path, injected(manifest(spec), only=["operator"])[-1]).ok().json
        assert sidecar_of(after["spec"])
        assert after["status"]["qosClass"] == before["status"]["qosClass"]


TEMPLATE = {"metadata": {"labels": {"app": "operator"}}, "spec": pod(GUARANTEED)}
SELECTING = {"selector": {"matchLabels": {"app": "operator"}}, "template": TEMPLATE}
JOB = {"template": TEMPLATE | {"spec": pod(GUARANTEED, restartPolicy="Never")}}


@pytest.mark.parametrize(
    ("version", "kind", "spec"),
    [
        *(("apps/v1", kind, SELECTING) for kind in ("Deployment", "DaemonSet", "ReplicaSet")),
        ("apps/v1", "StatefulSet", SELECTING | {"serviceName": "operator"}),
        ("batch/v1", "Job", JOB),
        ("batch/v1", "CronJob", {"schedule": "@daily", "jobTemplate": {"spec": JOB}}),
        (None, "Widget", {"template": TEMPLATE}),
    ],
)
def test_each_kind_is_admitted_and_so_is_its_pod(api, namespaces, group, version, kind, spec):
    if version is None:
        install_crd(api, crd(group))
        version = f"{group}/v1"
    config_map, workload = injected(manifest(spec, kind, version), only=["operator"])
    here, strictly = f"namespaces/{namespaces['quota']}", "?dryRun=All&fieldValidation=Strict"
    api.post(f"/api/v1/{here}/configmaps{strictly}", config_map).ok()
    stored = api.post(f"/apis/{version}/{here}/{kind.lower()}s{strictly}", workload).ok().json["spec"]
    template = stored.get("jobTemplate", {"spec": stored})["spec"]["template"]
    admitted = api.post(f"/api/v1/{here}/pods{strictly}", manifest(template["spec"])).ok().json
    assert sidecar_of(admitted["spec"]) and admitted["status"]["qosClass"] == "Guaranteed"
