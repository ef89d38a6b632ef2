from prometheus_client import CollectorRegistry, Gauge, generate_latest

from cachesvc.server.admin.probes import exposition_of


def test_metrics_in_pieces_are_what_prometheus_client_gives_whole():
    registry = CollectorRegistry()
    for count in (0, 1, 100, 250):
        gauge = Gauge(f"of_{count}", "Two\nlines.", ["number"], registry=registry)
        for number in range(count):
            gauge.labels(f"{number}\n").set(number)
    pieces = list(exposition_of(registry))
    assert (b"".join(pieces), len(pieces)) == (generate_latest(registry), 6)
