from types import SimpleNamespace

from prometheus_client import CollectorRegistry, Gauge, generate_latest
from prometheus_client.core import GaugeMetricFamily

from cachesvc.server.admin.probes import exposition_of


def test_metrics_in_pieces_are_what_prometheus_client_gives_whole():
    registry = CollectorRegistry()
    for count in (0, 1, 100, 250):
        gauge = Gauge(f"of_{count}", "Two\nlines.", ["number"], registry=registry)
        for number in range(count):
            gauge.labels(f"{number}\n").set(number)
    pieces = list(exposition_of(registry))
    assert (b"".join(pieces), len(pieces)) == (generate_latest(registry), 6)


def test_a_family_that_comes_in_parts_has_one_heading():
    def collector_of(*parts):
        families = [GaugeMetricFamily("size", "Help.", labels=["number"]) for _ in parts]
        for family, part in zip(families, parts, strict=True):
            for number in part:
                family.add_metric([str(number)], number)
        return SimpleNamespace(collect=lambda: families)

    assert b"".join(exposition_of(collector_of([], [1, 2], [], [3]))) == generate_latest(
        collector_of([1, 2, 3])
    )
