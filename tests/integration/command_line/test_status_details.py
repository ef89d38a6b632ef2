"""What `status` and the routes behind it say about reads, watches, memory and queues."""

import json
import re

from tests.support.commands import cachesvc
from tests.support.objects import configmap
from tests.support.sidecar import CACHED_ONLY
from tests.support.waiting import wait_until

TABLE = {"Accept": "application/json;as=Table;g=meta.k8s.io;v=v1"}


def test_many_names_and_bypasses_are_not_hidden_by_a_good_ratio(start_sidecar, api, new_namespace, tmp_path):
    first, second = sorted([new_namespace(), new_namespace()])
    path = f"/api/v1/namespaces/{first}/configmaps"
    api.post(path, configmap("a")).ok()
    sidecar = start_sidecar({"resource": "v1/configmaps", "namespaces": [first]}, maxMemory="200Mi")
    sidecar.get(f"{path}/a").ok()
    for _ in range(9):
        sidecar.get(path, TABLE).ok()
    table = cachesvc(tmp_path, "status", "--url", sidecar.url).stdout
    assert "Hit ratio: 100.0%. Reached the apiserver: 90.0% of all reads." in table
    assert f"v1/configmaps\n      9  format (bypass): LIST {path}" in table
    assert re.search(r"Memory: \d+\.\dMi resident, maxMemory is 200.0Mi\. Of that: stores \d+Ki", table)

    for number in range(600):
        sidecar.get(f"/api/v1/namespaces/{(first, second)[number % 2]}/services/s{number}")
    for number in range(20):
        sidecar.get(f"{path}/absent{number % 10}")
    assert sidecar.get(f"{path}/absent", CACHED_ONLY).status == 504
    report = json.loads(cachesvc(tmp_path, "status", "--url", sidecar.url, "-o", "json").stdout)
    groups = report["missesByResource"]
    assert [(it["resource"], it["result"], it["reason"], it["count"]) for it in groups] == [
        ("services", "miss", "no-informer", 600),
        ("configmaps", "miss", "not-found", 21),
        ("configmaps", "bypass", "format", 9),
    ]
    assert groups[0]["cure"].endswith(f"{{resource: v1/services, namespaces: [{first}, {second}]}}")
    # The summary and /metrics count the same reads.
    for result in ("hit", "miss", "bypass"):
        assert report["reads"][result] == sidecar.metric("cachesvc_reads_total", result=result)
    assert [report["recentReads"][key] for key in ("hit", "miss", "bypass", "forwarded")] == [1, 621, 9, 629]


def test_watchers_are_listed_with_how_far_they_have_come(start_sidecar, api, namespace):
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    sidecar = start_sidecar({"resource": "v1/configmaps", "namespaces": [namespace]})

    def watchers():
        items = sidecar.get("/cachesvc/v1/watchers").ok().json["items"]
        return [
            (it["path"], it["userAgent"], it["cached"], it["reason"], it["resourceVersion"]) for it in items
        ]

    with (
        sidecar.watch(f"{path}?watch=1", {"User-Agent": "one"}) as cached,
        sidecar.watch(f"/cachesvc/live{path}?watch=1", {"User-Agent": "two"}) as live,
    ):
        version = str(api.post(path, configmap("a")).ok().version)
        cached.wait_for(1)
        live.wait_for(1)
        [one, two] = watchers()
        # A bookmark may have taken the cached one further.
        assert (one[:4], int(one[4]) >= int(version)) == ((path, "one", True, None), True)
        assert two == (path, "two", False, "live", version)
        assert sidecar.metric("cachesvc_forwarded_watches") == 1
        assert sidecar.get("/cachesvc/v1/summary").ok().json["forwardedWatches"] == 1
    wait_until(lambda: watchers() == [] and sidecar.metric("cachesvc_forwarded_watches") == 0)


def test_status_shows_queues_and_their_failing_keys(start_sidecar, api, namespace, tmp_path):
    api.post(f"/api/v1/namespaces/{namespace}/configmaps", configmap("a")).ok()
    source = {"resource": "v1/configmaps", "namespaces": [namespace]}
    sidecar = start_sidecar(queues=[{"name": "maps", "for": source}])
    claim = sidecar.post("/cachesvc/v1/queues/maps/next", None).ok().json
    sidecar.post(f"/cachesvc/v1/claims/{claim['id']}/done", {"error": "no\x1b[2J luck"}).ok()
    assert sidecar.post("/cachesvc/v1/queues/maps/next", None).status == 200
    table = cachesvc(tmp_path, "status", "--url", sidecar.url).stdout
    assert re.search(r"QUEUE +STATE +DEPTH +CLAIMED +DELAYED +LEADER\nmaps +active +0 +1 +0 +-\n", table)
    assert f"maps: {namespace}/a failed on attempt 1: no\\x1b[2J luck" in table
