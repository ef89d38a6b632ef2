"""A real Prometheus scrapes a sidecar in trouble, and runs every query of the rules and the dashboard."""

import json
import math
import re
import shutil
from urllib.parse import urlencode

import pytest

from cachesvc.localcluster.process import Process, free_ports
from tests.support.client import Client
from tests.support.objects import configmap
from tests.support.sidecar import Sidecar, isolated_env
from tests.support.waiting import wait_until

# What the Prometheus Operator adds to each series of a PodMonitor's target.
TARGET = {"namespace": "operators", "pod": "controller-1", "container": "cachesvc"}
VARIABLES = {"$namespace": TARGET["namespace"], "$pod": TARGET["pod"], "$__rate_interval": "1m"}
# Their causes take minutes to bring about, so they are run with their conditions loosened.
UNPROVOKED = {
    "resource": ["InformerStale", "RelistStorm", "WatchersDropped", "InformerLagging", "InformerMismatch"],
    "state": ["InformerOversized"],
    "pod": ["MemoryOverBudget", "WatchesForwarded"],
    "queue": ["QueueLeaderless", "QueueStalled", "QueueSlow", "QueueFailing", "QueueClaimStuck"],
}
LOOSER = {'"oversized"} == 1': '"oversized"}', ") == 0": ")", "> (": "< (", "unless sum": "and sum"}


class Prometheus(Client):
    def api(self, path, **params):
        try:
            return self.get(f"/api/v1/{path}?{urlencode(params)}").ok().json["data"]
        except ConnectionRefusedError:
            raise AssertionError("Prometheus is not listening yet") from None

    def query(self, expression):
        """The labels of each series whose value is a number."""
        found = self.api("query", query=expression)["result"]
        return [series["metric"] for series in found if not math.isnan(float(series["value"][1]))]

    def wait_for_data(self, expression):
        def has_data():
            found = self.query(expression)
            assert found, expression
            return found

        return wait_until(has_data, timeout=60, interval=0.2)


@pytest.fixture(scope="module")
def cached_namespace(new_namespace):
    return new_namespace()


@pytest.fixture(scope="module")
def sidecar(api, cluster, cached_namespace, tmp_path_factory):
    """One informer is synced, one forbidden, and two missing, of which one is optional."""
    folder = tmp_path_factory.mktemp("sidecar")
    accounts = f"/api/v1/namespaces/{cached_namespace}/serviceaccounts"
    api.post(accounts, {"metadata": {"name": "sidecar"}}).ok()
    rbac = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{cached_namespace}"
    rule = {"apiGroups": ["*"], "resources": ["configmaps", "widgets", "extras"], "verbs": ["*"]}
    named = {"metadata": {"name": "sidecar"}}
    api.post(f"{rbac}/roles", named | {"rules": [rule]}).ok()
    subject = {"kind": "ServiceAccount", "name": "sidecar"}
    binding = named | {"roleRef": {"kind": "Role", "name": "sidecar"}, "subjects": [subject]}
    api.post(f"{rbac}/rolebindings", binding).ok()
    token = api.post(f"{accounts}/sidecar/token", {"spec": {}}).ok().json["status"]["token"]
    kubeconfig = cluster.write_kubeconfig(folder / "kubeconfig", cluster.url, {"token": token})

    optional = {"v1/configmaps": False, "v1/pods": False}
    optional |= {"absent.example.com/v1/widgets": False, "absent.example.com/v1/extras": True}
    resources = [
        {"resource": r, "namespaces": [cached_namespace], "optional": o} for r, o in optional.items()
    ]
    config = {"metricsListen": "127.0.0.1:0", "allowWrites": True, "resources": resources}
    config |= {"maxMemory": "1Gi", "queues": [{"name": "maps", "for": resources[0]}]}
    with Sidecar(folder, kubeconfig, config) as sidecar:
        states = ["forbidden", "missing", "missing", "synced"]
        wait_until(lambda: sorted(informer["state"] for informer in sidecar.informers()) == states)
        yield sidecar


@pytest.fixture(scope="module")
def prometheus(sidecar, cached_namespace, manifest, rule_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    (endpoint,) = manifest("podmonitor.yaml")["spec"]["podMetricsEndpoints"]
    target = re.search(r"metrics and probes on http://(\S+)", sidecar.log)[1]
    job = {
        "job_name": "cachesvc",
        "honor_labels": endpoint["honorLabels"],
        "static_configs": [{"targets": [target], "labels": TARGET}],
    }
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(rule_file)],
        "scrape_configs": [job],
    }
    (folder / "prometheus.yaml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_ports(1)[0]}"
    command = [
        shutil.which("prometheus"),
        f"--config.file={folder / 'prometheus.yaml'}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address={address}",
    ]
    process = Process(command, folder / "prometheus.log", isolated_env(folder))
    try:
        prometheus = Prometheus(f"http://{address}")
        prometheus.wait_for_data("cachesvc_ready")
        make_trouble(sidecar, f"/api/v1/namespaces/{cached_namespace}/configmaps")
        yield prometheus
    finally:
        process.stop(grace=10)


def make_trouble(sidecar, configmaps):
    sidecar.post(configmaps, configmap("present")).ok()
    claim = sidecar.post("/cachesvc/v1/queues/maps/next", None).ok().json
    sidecar.post(f"/cachesvc/v1/claims/{claim['id']}/done", {}).ok()
    for _ in range(100):
        sidecar.get(f"{configmaps}/present").ok()
    # Enough for one read a second over the rules' five minutes.
    for _ in range(400):
        assert sidecar.get(f"{configmaps}/absent").status == 404
    sidecar.write_config({"resourcez": []})


def interpolated(query):
    for name, value in VARIABLES.items():
        query = query.replace(name, value)
    return query


def test_every_recording_rule_records_data(prometheus, rules):
    for name in (rule["record"] for rule in rules if "record" in rule):
        assert all(TARGET.items() <= labels.items() for labels in prometheus.wait_for_data(name))
    (group,) = prometheus.api("rules")["groups"]
    assert not [rule for rule in group["rules"] if rule["health"] == "err"]


def test_recorded_hit_ratio_is_that_of_the_reads_made(prometheus):
    prometheus.wait_for_data("abs(instance:cachesvc_hit_ratio:rate5m - 100 / 500) < 0.02")


def test_alerts_see_the_trouble_that_was_made_and_no_other(prometheus):
    def active():
        labels = [alert["labels"] for alert in prometheus.api("alerts")["alerts"]]
        assert {(each["alertname"], each.get("resource")) for each in labels} == {
            ("CachesvcHitRatioLow", None),
            ("CachesvcInformerForbidden", "pods"),
            ("CachesvcInformerMissing", "widgets"),
            ("CachesvcConfigInvalid", None),
            ("CachesvcNotReady", None),
        }
        return labels

    assert {labels["namespace"] for labels in wait_until(active, timeout=60)} == {TARGET["namespace"]}


@pytest.mark.parametrize(
    ("alert", "label"),
    [(f"Cachesvc{alert}", label) for label, alerts in UNPROVOKED.items() for alert in alerts],
)
def test_other_alerts_have_data_below_their_thresholds(prometheus, rules, alert, label):
    (expression,) = (rule["expr"] for rule in rules if rule.get("alert") == alert)
    loosened = re.sub(r"> [\d.]+", ">= 0", expression)
    for strict, loose in LOOSER.items():
        loosened = loosened.replace(strict, loose)
    wanted = (TARGET | {"resource": "configmaps", "state": "oversized", "queue": "maps"})[label]
    assert wanted in {labels[label] for labels in prometheus.wait_for_data(loosened)}


def test_informer_keeps_its_namespace_beside_that_of_the_pod(prometheus, cached_namespace):
    (labels,) = prometheus.wait_for_data('cachesvc_informer_objects{resource="configmaps"}')
    assert (labels["namespace"], labels["exported_namespace"]) == (TARGET["namespace"], cached_namespace)


def test_every_dashboard_query_returns_data_with_the_labels_of_its_legend(prometheus, manifest):
    targets = [target for panel in manifest("dashboard.json")["panels"] for target in panel["targets"]]
    assert targets
    for target in targets:
        legend = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
        for labels in prometheus.wait_for_data(interpolated(target["expr"])):
            assert legend <= labels.keys(), target


def test_dashboard_variables_offer_the_pod_and_its_namespace(prometheus, manifest):
    offered = {}
    for variable in manifest("dashboard.json")["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            offered[label] = prometheus.api(f"label/{label}/values", **{"match[]": interpolated(series)})
    assert offered == {"namespace": [TARGET["namespace"]], "pod": [TARGET["pod"]]}
