"""Pods on a real kubelet, after `inject` alone. All start together, since emulation makes each slow."""

import base64
import json
import os
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

from cachesvc.incluster.issuer import issue
from cachesvc.localcluster.process import Process, free_ports
from tests.inject.manifests import ACCOUNT_PATH, token_volume
from tests.integration.deploying.kubelet import MANIFESTS, ROOT, kubectl
from tests.node.image import IMAGE
from tests.support.objects import configmap, crd, install_crd
from tests.support.sidecar import CACHESVC, isolated_env
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(3600)

PROGRAMS, SITES = Path(__file__).with_name("programs"), ROOT / "examples/sites"
RESTRICTED = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
CONFINED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def eventually(condition):
    return wait_until(condition, timeout=900, interval=2)


class App:
    """One workload, in a namespace of its own under the restricted standard."""

    def __init__(self, cluster, api, folder, namespace):
        self._cluster, self._api, self._folder, self.namespace = cluster, api, folder, namespace
        self.core = f"/api/v1/namespaces/{namespace}"

    def kubectl(self, *args, stdin=None):
        return kubectl(self._cluster, self._folder, "--namespace", self.namespace, *args, stdin=stdin)

    def deploy(self, config, command, files, kind="Deployment", pod=(), **own):
        """`files` are in /app, and `own` are the container's fields. It borrows the image for its Python."""
        self.kubectl("label", "namespace", self.namespace, "pod-security.kubernetes.io/enforce=restricted")
        account = f"--serviceaccount={self.namespace}:default"
        self.kubectl("create", "clusterrolebinding", self.namespace, "--clusterrole=cluster-admin", account)
        self.kubectl("create", "configmap", "app", *(f"--from-file={each}" for each in files))
        eventually(lambda: self._api.get(f"{self.core}/serviceaccounts/default").ok())

        container = {
            "name": "app",
            "image": IMAGE,
            "command": ["python", "-u", *command],
            "workingDir": "/app",
        }
        container |= {"securityContext": CONFINED, "volumeMounts": [], **own}
        container["volumeMounts"].append({"name": "app", "mountPath": "/app"})
        spec = {"containers": [container], "securityContext": RESTRICTED, "volumes": [], **dict(pod)}
        spec["volumes"].append({"name": "app", "configMap": {"name": "app"}})
        labels = {"app": "app"}
        manifest = {
            "apiVersion": "batch/v1" if kind == "Job" else "apps/v1",
            "kind": kind,
            "metadata": {"name": "app"},
            "spec": {"template": {"metadata": {"labels": labels}, "spec": spec}},
        }
        if kind != "Job":
            manifest["spec"]["selector"] = {"matchLabels": labels}
        (path := self._folder / f"{self.namespace}.yaml").write_text(config)
        inject = [*CACHESVC, "inject", "--config", path, "--image", IMAGE, "--only", "app"]
        self.kubectl(
            "apply", "-f", "-", stdin=subprocess.check_output(inject, input=json.dumps(manifest), text=True)
        )
        return self

    @property
    def pod(self):
        pods = self._api.get(f"{self.core}/pods").ok().json["items"]
        assert len(pods) == 1, pods
        return pods[0]

    def status(self, name):
        status = self.pod["status"]
        containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
        assert containers, status
        return next(each for each in containers if each["name"] == name)

    def wait_ready(self):
        def is_ready():
            status = self.pod["status"]
            assert {"type": "Ready", "status": "True"} in [
                {"type": each["type"], "status": each["status"]} for each in status.get("conditions", ())
            ], status
            return True

        eventually(is_ready)

    def log(self, *args):
        return self.kubectl("logs", self.pod["metadata"]["name"], *args)

    def wait_for_log(self, text):
        def has_text():
            log = self.log()
            assert text in log, log
            return log

        return eventually(has_text)

    def in_sidecar(self, *command):
        return self.kubectl("exec", self.pod["metadata"]["name"], "-c", "cachesvc", "--", *command)

    def informer_states(self):
        # Under emulation, the first request to the admin API may outlast the command's patience.
        status = json.loads(eventually(lambda: self.in_sidecar("cachesvc", "status", "-o", "json")))
        return {each["resource"]: each["state"] for each in status["informers"]}

    def remove(self):
        """Leaves the processor to the others."""
        self.kubectl("delete", "deployments", "--all", "--wait=false")


@pytest.fixture(scope="module")
def new_app(cluster, api, new_namespace, tmp_path_factory):
    return lambda namespace=None: App(
        cluster, api, tmp_path_factory.mktemp("app"), namespace or new_namespace()
    )


@pytest.fixture(scope="module", autouse=True)
def job(new_app):
    """Its user is set on the container, and a second token with mode 0400 is only that user's."""
    app = new_app()
    vault = token_volume(defaultMode=0o400)
    return app.deploy(
        f"resources: [{{resource: v1/configmaps, namespaces: [{app.namespace}]}}]",
        ["job.py"],
        [PROGRAMS / "job.py", PROGRAMS / "in_pod.py"],
        kind="Job",
        pod={"restartPolicy": "Never", "volumes": [vault]},
        securityContext=CONFINED | {"runAsUser": 2000},
        volumeMounts=[{"name": "token", "mountPath": "/vault"}],
        envFrom=[{"secretRef": {"name": proxy_secret(app)}}],
    )


@pytest.fixture(scope="module", autouse=True)
def tokenless(api, new_app):
    """`inject` does not see its ServiceAccount."""
    app = new_app()
    account = f"{app.core}/serviceaccounts/default"
    eventually(lambda: api.patch(account, {"automountServiceAccountToken": False}).ok())
    command = ["-c", f"import os; print(os.listdir('{ACCOUNT_PATH}'))"]
    files = [PROGRAMS / "in_pod.py"]
    return app.deploy("resources: [v1/configmaps]", command, files, "Job", {"restartPolicy": "Never"})


def proxy_secret(app):
    """Nothing listens there, on the pod's own loopback. `inject` does not see this Secret."""
    values = ["HTTPS_PROXY=http://127.0.0.1:9", "NO_PROXY=10.96.0.1"]
    app.kubectl("create", "secret", "generic", "proxy", *(f"--from-literal={each}" for each in values))
    return "proxy"


@pytest.fixture(scope="module", autouse=True)
def client(api, new_app):
    """The official Python client, Guaranteed, behind a proxy, with a 0400 token and a mistyped resource."""
    app = new_app()
    api.post(f"{app.core}/configmaps", configmap("greeting", data={"message": "first"})).ok()
    return app.deploy(
        f"{{defaults: {{namespaces: [{app.namespace}]}}, resources: [v1/configmaps, v1/serviceacounts]}}",
        ["in_cluster.py", "greeting"],
        [ROOT / "examples/python/in_cluster.py"],
        pod={
            "securityContext": RESTRICTED | {"runAsUser": 1000},
            "volumes": [token_volume(defaultMode=0o400)],
        },
        volumeMounts=[{"name": "token", "mountPath": ACCOUNT_PATH}],
        env=[
            {"name": "HTTPS_PROXY", "value": "http://127.0.0.1:9"},
            {"name": "NO_PROXY", "value": "10.96.0.1"},
        ],
        resources={"limits": {"cpu": "400m", "memory": "256Mi"}},
    )


@pytest.fixture(scope="module", autouse=True)
def converter(api, new_app, tmp_path_factory):
    """The sidecar caches v2 of a CRD that is stored as v1, which only this operator can convert."""
    app = new_app()
    (app.webhook_port,) = free_ports(1)
    (pem := tmp_path_factory.mktemp("webhook") / "webhook.pem").write_bytes(
        issue(["127.0.0.1"], datetime.now(UTC))
    )
    group = f"{app.namespace}.example.com"
    definition = crd(group, versions=("v1", "v2"))
    install_crd(api, definition)
    widget = {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": "a"}}
    api.post(f"/apis/{group}/v1/namespaces/{app.namespace}/widgets", widget).ok()
    authority = pem.read_bytes()[pem.read_bytes().rindex(b"-----BEGIN") :]
    target = {
        "url": f"https://127.0.0.1:{app.webhook_port}",
        "caBundle": base64.b64encode(authority).decode(),
    }
    conversion = {
        "strategy": "Webhook",
        "webhook": {"clientConfig": target, "conversionReviewVersions": ["v1"]},
    }
    path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.{group}"
    api.patch(path, {"spec": {"conversion": conversion}}).ok()
    return app.deploy(
        f"resources: [{group}/v2/widgets]",
        ["converter.py"],
        [PROGRAMS / "converter.py", PROGRAMS / "in_pod.py", pem],
        pod={"terminationGracePeriodSeconds": 600},
        readinessProbe={"tcpSocket": {"port": 9443}, "timeoutSeconds": 10},
    )


@pytest.fixture(scope="module", autouse=True)
def sites(new_app):
    app = new_app()
    app.kubectl("apply", "-f", SITES / "setup.yaml")
    files = [SITES / "worker.py", SITES / "sites.py"]
    return app.deploy((SITES / "cachesvc.yaml").read_text(), ["worker.py"], files)


@pytest.fixture(scope="module", autouse=True)
def example(new_app, tmp_path_factory):
    app, folder = new_app("cachesvc-example"), tmp_path_factory.mktemp("example")
    name, tag = IMAGE.split(":")
    images = [{"name": "cachesvc", "newName": name, "newTag": tag}]
    kustomization = {"resources": [os.path.relpath(MANIFESTS, folder)], "images": images}
    (folder / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    app.kubectl("apply", "-k", folder)
    return app


def test_job_starts_after_its_sidecar_gets_a_hit_at_once_and_completes(job):
    eventually(lambda: job.pod["status"]["phase"] in ("Succeeded", "Failed"))
    assert job.log().splitlines() == ["first list: cachesvc; hit", "write: 201", "vault token: True"]
    sidecar, app = (job.status(name)["state"]["terminated"] for name in ("cachesvc", "app"))
    assert sidecar["startedAt"] < app["startedAt"] and app["finishedAt"] <= sidecar["finishedAt"]
    assert (sidecar["exitCode"], job.pod["status"]["qosClass"]) == (0, "BestEffort")
    job.kubectl("wait", "--for=condition=Complete", "job/app", "--timeout=15m")


def test_job_whose_account_mounts_no_token_completes_without_one(tokenless):
    eventually(lambda: tokenless.pod["status"]["phase"] in ("Succeeded", "Failed"))
    assert (tokenless.pod["status"]["phase"], tokenless.log()) == ("Succeeded", "[]\n")
    assert "no service account token" in tokenless.log("-c", "cachesvc")
    sidecar = tokenless.status("cachesvc")
    assert (sidecar["restartCount"], sidecar["state"]["terminated"]["exitCode"]) == (0, 0)


def test_example_of_the_manifests_reads_through_its_sidecar(example):
    example.wait_ready()
    example.wait_for_log("ConfigMaps: cachesvc cachesvc-kubeconfig")
    assert example.informer_states()["configmaps"] == "synced"
    example.remove()


def test_queue_example_reconciles_and_runs_its_finalizer(api, sites):
    def recorded_hosts():
        records = api.get("/api/v1/namespaces/platform/configmaps").ok().json["items"]
        return [each["data"]["host"] for each in records if "host" in each["data"]]

    authority = {"metadata": {"name": sites.namespace}, "stringData": {"ca.crt": "first"}}
    api.post("/api/v1/namespaces/platform/secrets", authority).ok()
    site = yaml.safe_load((SITES / "site.yaml").read_text())
    # The guest cannot pull its image.
    site["spec"] |= {"authority": sites.namespace, "replicas": 0}
    sites.kubectl("create", "-f", "-", stdin=json.dumps(site))
    assert eventually(lambda: api.get(f"{sites.core}/configmaps/shop").ok()).json["data"]["ca.crt"] == "first"
    assert eventually(recorded_hosts) == ["shop.example.com"]
    sites.kubectl("delete", "site/shop", "--timeout=15m")
    assert recorded_hosts() == []
    sites.remove()


def test_unmodified_client_works_across_a_restart_of_a_sidecar_with_a_mistyped_resource(api, client):
    client.wait_ready()
    client.wait_for_log("watched first")
    assert client.pod["status"]["qosClass"] == "Guaranteed"

    client.in_sidecar("sh", "-c", "kill 1")
    eventually(lambda: (status := client.status("cachesvc"))["restartCount"] and status["started"])
    api.patch(f"{client.core}/configmaps/greeting", {"data": {"message": "second"}}).ok()
    client.wait_for_log("watched second")
    client.wait_for_log("read second")
    assert client.informer_states() == {"configmaps": "synced", "serviceacounts": "missing"}
    assert [client.status(name)["restartCount"] for name in ("cachesvc", "app")] == [1, 0]
    client.remove()


def test_operator_gets_ready_to_convert_what_its_sidecar_caches_and_stops_before_it(
    api, cluster, converter, tmp_path
):
    converter.wait_ready()
    assert converter.informer_states()["widgets"] != "synced"

    # As a Service does, this leads to the pod only once it is ready.
    command = [cluster.binaries / "kubectl", f"--kubeconfig={cluster.kubeconfig}", "-n", converter.namespace]
    forward = ["port-forward", "--address=127.0.0.1", "deploy/app", f"{converter.webhook_port}:9443"]
    service = Process([*command, *forward], tmp_path / "forward.log", isolated_env(tmp_path))
    try:
        eventually(lambda: converter.informer_states()["widgets"] == "synced")
    finally:
        service.stop()

    converter.remove()
    eventually(lambda: not api.get(f"{converter.core}/pods").ok().json["items"])
    api.get(f"{converter.core}/configmaps/last-words").ok()


def test_failed_start_shows_its_cause_in_kubectl_describe(job):
    job.kubectl("patch", "configmap/app-job-cachesvc", "-p", '{"data": {"cachesvc.yaml": "resourcse: []"}}')
    template = json.loads(job.kubectl("get", "job/app", "-o", "jsonpath={.spec.template.spec}"))
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "broken"}, "spec": template}
    job.kubectl("create", "-f", "-", stdin=json.dumps(pod))
    eventually(lambda: "resourcse: unknown key" in job.kubectl("describe", "pod/broken"))
    job.kubectl("delete", "pod/broken", "--wait=false")
