from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from cachesvc.server.admin.scrape import Page


def test_page_is_what_prometheus_client_would_write():
    registry = CollectorRegistry()
    Gauge("unused", "Has no series.", ["name"], registry=registry)
    Counter("plain", "Has no labels.", registry=registry).inc(12_345_678)
    Histogram("seconds", "Has buckets.", ["verb"], registry=registry).labels("get").observe(0.3)
    gauge = Gauge("odd", "Has users' text.", ["text", "kind"], registry=registry)
    for text, value in [('a"b', 0.5), ("a\nb", -1), ("a\\n", float("inf")), ("é", 0)]:
        gauge.labels(text, "").set(value)
    page = Page()
    for family in registry.collect():
        list(page.add_family(family))
    assert b"".join(page.families.values()) == generate_latest(registry)
