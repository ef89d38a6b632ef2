"""/cachesvc/v1/misses says what missed, and why."""

from datetime import UTC, datetime

from tests.support.managed import CACHED_ONLY, LIVE


def misses_of(sidecar):
    return sidecar.get("/cachesvc/v1/misses").ok().json["items"]


def test_misses_are_counted_with_their_reason_and_hits_and_bypasses_are_not(start_sidecar, namespace, maps):
    sidecar = start_sidecar({"resource": "v1/configmaps", "namespaces": [namespace], "labelSelector": "mine"})
    began, agent = datetime.now(UTC).replace(microsecond=0), {"User-Agent": "greeter/1.0"}
    sidecar.get(f"{maps}/nope", agent)
    for _ in range(3):
        sidecar.get(f"{maps}?labelSelector=theirs&fieldSelector=metadata.name=a", agent).ok()
    for _ in range(2):
        sidecar.watch("/api/v1/limitranges?watch=1&resourceVersion=0", agent).close()
    sidecar.get(f"{maps}?labelSelector=mine").ok()
    sidecar.get(maps, LIVE).ok()
    sidecar.get("/api/v1").ok()

    misses = misses_of(sidecar)
    columns = ("count", "verb", "path", "labelSelector", "fieldSelector", "reason")
    assert [tuple(miss[name] for name in columns) for miss in misses] == [
        (3, "list", maps, "theirs", "metadata.name=a", "uncovered-selector"),
        (2, "watch", "/api/v1/limitranges", "", "", "no-informer"),
        (1, "get", f"{maps}/nope", "", "", "not-found"),
    ]
    for miss in misses:
        assert miss["userAgent"] == "greeter/1.0"
        assert began <= datetime.fromisoformat(miss["lastSeen"]) <= datetime.now(UTC)


def test_flood_of_one_off_misses_is_bounded_and_spares_the_frequent_one(sidecar, maps):
    for _ in range(20):
        sidecar.get(maps, CACHED_ONLY)
    for n in range(1200):
        sidecar.get(f"{maps}/{n}{'x' * 1000}", CACHED_ONLY)
    misses = misses_of(sidecar)
    assert len(misses) == 50
    assert (maps, 20) in [(miss["path"], miss["count"]) for miss in misses]
    assert max(len(miss["path"]) for miss in misses) <= 400
