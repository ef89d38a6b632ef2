"""kubectl and the official Python client, with nothing changed but their kubeconfig."""

import json
import subprocess

import pytest
from kubernetes import client, config, dynamic, watch

from cachesvc.localcluster.process import Process
from tests.support.objects import crd, install_crd
from tests.support.sidecar import CACHESVC, isolated_env
from tests.support.waiting import wait_until
from tests.support.watching import Collection


@pytest.fixture(scope="module")
def kubeconfig(sidecar, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    command = [*CACHESVC, "kubeconfig", "--url", sidecar.url]
    (home / "kubeconfig").write_bytes(subprocess.check_output(command, env=isolated_env(home)))
    return home / "kubeconfig"


@pytest.fixture
def pods(api, sidecar, namespace):
    collection = Collection(api, "v1/pods", namespace)
    for name, app in {"a": "web", "b": "db", "c": "web"}.items():
        collection.create(name, {"app": app})
    return collection.cache_in(sidecar)


class Kubectl:
    def __init__(self, cluster, kubeconfig, home, namespace):
        self._command = [cluster.binaries / "kubectl", "--kubeconfig", kubeconfig, "--namespace", namespace]
        self._home = home

    def run(self, line):
        command = [*self._command, *line.split()]
        return subprocess.run(
            command, env=isolated_env(self._home), capture_output=True, text=True, timeout=60
        )

    def start(self, line):
        return Process([*self._command, *line.split()], self._home / "kubectl.log", isolated_env(self._home))


@pytest.fixture
def kubectl(cluster, kubeconfig, tmp_path, namespace):
    if not (cluster.binaries / "kubectl").exists():
        pytest.skip("KUBEBUILDER_ASSETS has no kubectl")
    return Kubectl(cluster, kubeconfig, tmp_path, namespace)


@pytest.fixture
def reached(audit, namespace):
    """The clients' requests for this test's objects that got as far as the apiserver."""
    return lambda: [
        request["verb"]
        for request in audit.requests(f"{namespace}/")
        if not request["userAgent"].startswith(("cachesvc/", "tests"))
    ]


@pytest.mark.parametrize(
    "line", ["get pods a -o json", "get pods -o json --chunk-size 2", "get pods -l app=web -o yaml"]
)
def test_kubectl_get_prints_the_same_from_the_cache(cluster, kubectl, tmp_path, pods, reached, line):
    cached = kubectl.run(line)
    assert (cached.returncode, cached.stderr, reached()) == (0, "", [])
    assert cached.stdout == Kubectl(cluster, cluster.kubeconfig, tmp_path, pods.namespace).run(line).stdout


def test_kubectl_gets_a_table_and_live_reads_from_the_apiserver(kubectl, pods, reached):
    assert [row.split()[0] for row in kubectl.run("get pods").stdout.splitlines()] == ["NAME", "a", "b", "c"]
    assert json.loads(kubectl.run("--context live get pods a -o json").stdout)["metadata"]["name"] == "a"
    assert reached() == ["list", "get"]


def test_kubectl_reports_a_missing_object(kubectl, pods):
    result = kubectl.run("get pods nope -o json")
    assert (result.returncode, result.stderr) == (1, 'Error from server (NotFound): pods "nope" not found\n')


@pytest.mark.parametrize(
    ("output", "upstream"),
    [("-o custom-columns=:type,:object.metadata.name", []), ("", ["list", "watch"])],
    ids=["objects", "table"],
)
def test_kubectl_watch_follows_changes(kubectl, pods, reached, output, upstream):
    running = kubectl.start(f"get pods -l app=web -w --output-watch-events --no-headers {output}")

    def printed():
        return [tuple(line.split()[:2]) for line in running.log.read_text().splitlines()]

    try:
        wait_until(lambda: len(printed()) == 2)
        pods.edit("a", labels={"n": "1"})
        pods.edit("c", labels={"app": "db"})
        wait_until(lambda: len(printed()) == 4)
    finally:
        running.stop()
    assert printed() == [("ADDED", "a"), ("ADDED", "c"), ("MODIFIED", "a"), ("DELETED", "c")]
    assert reached() == upstream


@pytest.fixture
def python_client(kubeconfig):
    with config.new_client_from_config(str(kubeconfig)) as api_client:
        yield api_client


def test_python_client_reads_and_pages_from_the_cache(api, python_client, pods, reached):
    core = client.CoreV1Api(python_client)
    found = python_client.sanitize_for_serialization(core.read_namespaced_pod("a", pods.namespace))
    assert found["spec"] == api.get(f"{pods.path}/a").json["spec"]
    first = core.list_namespaced_pod(pods.namespace, label_selector="app=web", limit=1)
    rest = core.list_namespaced_pod(
        pods.namespace, label_selector="app=web", _continue=first.metadata._continue
    )
    assert [pod.metadata.name for pod in first.items + rest.items] == ["a", "c"]
    with pytest.raises(client.ApiException) as missing:
        core.read_namespaced_pod("nope", pods.namespace)
    assert (missing.value.status, reached()) == (404, [])


def test_python_client_watches_from_the_cache(python_client, pods, reached):
    core, seen = client.CoreV1Api(python_client), []
    version = core.list_namespaced_pod(pods.namespace).metadata.resource_version
    pods.edit("a", labels={"n": "1"})
    pods.create("d")
    options = {"resource_version": version, "allow_watch_bookmarks": True, "timeout_seconds": 3}
    for event in watch.Watch().stream(core.list_namespaced_pod, pods.namespace, **options):
        seen.append((event["type"], event["raw_object"]["metadata"].get("name")))
    assert seen == [("MODIFIED", "a"), ("ADDED", "d"), ("BOOKMARK", None)]
    assert reached() == []


def test_python_dynamic_client_discovers_and_reads_a_custom_resource(
    api, sidecar, python_client, group, namespace, reached, tmp_path
):
    install_crd(api, crd(group))
    widgets = Collection(api, f"{group}/v1/widgets", namespace)
    widgets.create("a")
    widgets.cache_in(sidecar)
    wait_until(lambda: group in api.get("/apis").body.decode())
    resources = dynamic.DynamicClient(python_client, cache_file=str(tmp_path / "discovery.json")).resources
    found = resources.get(api_version=f"{group}/v1", kind="Widget").get("a", namespace)
    assert (found.to_dict(), reached()) == (api.get(f"{widgets.path}/a").json, [])
