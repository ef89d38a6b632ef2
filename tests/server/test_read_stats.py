from types import SimpleNamespace

from cachesvc import clock
from cachesvc.informers.answers import Origin
from cachesvc.kube import Reason
from cachesvc.server.read_stats import ReadStats
from tests.support.parts import read_of


def exchange_of(read):
    return SimpleNamespace(arrived=clock.now(), path="/", headers={}, query=read.query)


def test_recent_reads_are_those_of_the_last_five_minutes(monkeypatch):
    stats, read = ReadStats(), read_of("/api/v1/pods")

    def at(seconds):
        monkeypatch.setattr(clock, "now", lambda: 1000 + seconds)

    def recent():
        return {kind.result: count for kind, count in stats.recent().items()}

    for seconds in range(200):
        at(seconds)
        stats.count_hit(exchange_of(read), read, Origin("id", 1, 0, False))
    stats.count_other(exchange_of(read), read, Reason.FENCE, exists=True)
    stats.prime([read.target.resource])
    assert recent() == {"hit": 200, "miss": 1}
    at(400)
    assert 100 <= recent()["hit"] <= 111
    at(520)
    assert recent() == {}


def test_group_names_ten_namespaces_at_most_and_outlasts_a_flood_of_resources():
    stats = ReadStats()
    paths = [f"/api/v1/namespaces/n{n}/pods" for n in range(50)] + [f"/api/v1/madeup{n}" for n in range(2000)]
    for read in map(read_of, paths):
        stats.count_other(exchange_of(read), read, Reason.NO_INFORMER, exists=False)
    pods, *others = stats.misses.by_resource.top()
    assert (pods.count, pods.namespaces, len(others)) == (50, {"", *(f"n{n}" for n in range(10))}, 49)
