"""`plainReads: live` forwards the reads that name no version. The audit log says which arrived."""

from tests.support.managed import CACHED_ONLY, configmaps_in
from tests.support.objects import configmap
from tests.support.parity import url
from tests.support.waiting import wait_until


def test_only_reads_without_a_version_reach_the_apiserver(api, audit, start_sidecar, new_namespace):
    names = by_default, exempt, added, on_demand = [new_namespace() for _ in range(4)]
    for name in names:
        api.post(configmaps_in(name), configmap("a")).ok()
    entries = [
        {"resource": "v1/configmaps", "namespaces": [by_default]},
        {"resource": "v1/configmaps", "namespaces": [exempt], "plainReads": "cached"},
    ]
    sidecar = start_sidecar(*entries, defaults={"plainReads": "live"}, onDemand=["configmaps"])
    sidecar.add("v1/configmaps", added)
    sidecar.get(url(configmaps_in(on_demand), resourceVersion=0)).ok()

    def forwarded(namespace, agent):
        maps = configmaps_in(namespace)
        reads = {
            "get": (f"{maps}/a", {}),
            "list": (maps, {}),
            "empty-version": (f"{maps}?resourceVersion=", {}),
            "get-any": (f"{maps}/a?resourceVersion=0", {}),
            "list-any": (f"{maps}?resourceVersion=0", {}),
            "cached-only": (maps, CACHED_ONLY),
        }
        outcomes = {
            name: sidecar.get(path, headers | {"User-Agent": f"{agent}/{name}"}).ok().outcome
            for name, (path, headers) in reads.items()
        }
        with sidecar.watch(f"{maps}?watch=1", {"User-Agent": f"{agent}/watch"}) as watch:
            outcomes["watch"] = watch.outcome
        agents = (each["userAgent"].partition("/") for each in audit.requests(maps))
        arrived = {name for sender, _, name in agents if sender == agent}
        assert outcomes == {name: "live" if name in arrived else "hit" for name in outcomes}
        return arrived

    plain = {"get", "list", "empty-version"}
    assert [forwarded(name, "before") for name in names] == [plain, set(), plain, plain]

    entries[1]["plainReads"] = "live"
    sidecar.write_config({"resources": entries, "onDemand": ["configmaps"]})
    wait_until(lambda: "reloaded " in sidecar.log)
    # An entry from the admin API keeps the defaults that it began with.
    assert [forwarded(name, "after") for name in names] == [set(), plain, plain, set()]
