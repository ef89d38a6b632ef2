from types import SimpleNamespace

from prometheus_client import CollectorRegistry, Histogram

from cachesvc import clock
from cachesvc.informers.answers import Origin
from cachesvc.kube import Reason
from cachesvc.server.stats import BUCKETS, ReadStats
from tests.support.parts import read_of


def exchange_of(read):
    return SimpleNamespace(arrived=clock.now(), path="/", headers={}, query=read.query)


def test_recent_reads_are_those_of_the_last_five_minutes(monkeypatch):
    stats, read = ReadStats(), read_of("/api/v1/pods")

    def at(seconds):
        monkeypatch.setattr(clock, "now", lambda: 1000 + seconds)

    def recent():
        return {key.reason.result: count for key, count in stats.recent().items()}

    for seconds in range(200):
        at(seconds)
        stats.count_hit(0, read, Origin("id", 1, 0, False))
    stats.count_other(exchange_of(read), read, Reason.FENCE, exists=True)
    stats.prime(read.target.resource)
    assert recent() == {"hit": 200, "miss": 1}
    at(400)
    assert 100 <= recent()["hit"] <= 111
    at(520)
    assert recent() == {}


def test_only_reads_that_are_live_for_their_programs_watch_count_as_watched():
    stats, lease = ReadStats(), "/apis/coordination.k8s.io/v1/namespaces/a/leases/one"
    for path, is_watched, bypass in [
        ("/api/v1/pods", True, None),
        ("/api/v1/pods", True, Reason.LIVE),
        ("/api/v1/pods", False, None),
        (lease, True, None),
    ]:
        read = read_of(path)
        read.is_watched, read.bypass = is_watched, bypass
        stats.count_other(exchange_of(read), read, Reason.LIVE, exists=True)
    groups = {
        (it.latest.resource.plural, it.latest.watched): it.count for it in stats.misses.by_resource.top()
    }
    assert groups == {("pods", True): 1, ("pods", False): 2, ("leases", False): 1}
    assert (stats.watched_reads, [each.plural for each in stats.traffic.usages]) == (1, ["pods"])


def test_group_names_ten_namespaces_at_most_and_outlasts_a_flood_of_resources():
    stats = ReadStats()
    paths = [f"/api/v1/namespaces/n{n}/pods" for n in range(50)] + [f"/api/v1/madeup{n}" for n in range(2000)]
    for read in map(read_of, paths):
        stats.count_other(exchange_of(read), read, Reason.NO_INFORMER, exists=False)
    pods, *others = stats.misses.by_resource.top()
    assert (pods.count, pods.namespaces, len(others)) == (50, {"", *(f"n{n}" for n in range(10))}, 49)


def test_durations_are_exposed_as_prometheus_clients_own_histogram_would(monkeypatch):
    monkeypatch.setattr(clock, "now", lambda: 0.0)
    name, labels = "cachesvc_read_duration_seconds", ["verb", "result"]
    theirs = Histogram(name, "", labels, buckets=BUCKETS, registry=CollectorRegistry())
    stats = ReadStats()
    for place, seconds in enumerate([0, 2**-12, 0.25, 0.5, 1, 2, 30, 64]):
        read = read_of(["/api/v1/pods", "/api/v1/nodes"][place % 2])
        stats.count_hit(-seconds, read, Origin("id", 1, 0, False))
        theirs.labels("list", "hit").observe(seconds)
    reads, durations = stats.collect()
    assert durations.samples == theirs.collect()[0].samples
    assert {each.labels["resource"]: each.value for each in reads.samples} == {"pods": 4, "nodes": 4}
