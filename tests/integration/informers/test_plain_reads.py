"""Which reads that name no version are forwarded. The audit log says which arrived."""

import contextlib
import itertools

from tests.support.hop import informer_watch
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
        with sidecar.watch(f"{maps}?watch=1", {"User-Agent": "watcher"}) as watch:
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


def test_by_default_only_a_program_that_watches_has_its_plain_reads_forwarded(
    api, audit, start_sidecar, new_namespace
):
    auto, cached = new_namespace(), new_namespace()
    for name in (auto, cached):
        api.post(configmaps_in(name), configmap("a")).ok()
    sidecar = start_sidecar(
        {"resource": "v1/configmaps", "namespaces": [auto]},
        {"resource": "v1/configmaps", "namespaces": [cached], "plainReads": "cached"},
    )
    maps = configmaps_in(auto)

    def outcomes(agent, namespace=auto, query="", **headers):
        paths = (f"{configmaps_in(namespace)}{name}{query}" for name in ("/a", ""))
        return [sidecar.get(path, headers | {"User-Agent": agent}).ok().outcome for path in paths]

    assert outcomes("operator/1") == ["hit", "hit"]
    with contextlib.ExitStack() as stack:
        for agent, name in itertools.product(("operator/1 informer", "curl/8"), (auto, cached)):
            stack.enter_context(sidecar.watch(f"{configmaps_in(name)}?watch=1", {"User-Agent": agent}))
        for hits in (
            outcomes("curl/8"),
            outcomes("another/1"),
            outcomes("operator/1", cached),
            outcomes("operator/1", query="?resourceVersion=0"),
            outcomes("operator/1", **{"Cache-Control": "max-age=600"}),
            outcomes("operator/1", **{"Cachesvc-Claim": "any"}),
        ):
            assert hits == ["hit", "hit"]
        by_owner = f"{maps}?fieldSelector=metadata.ownerReferences.uid=u"
        assert sidecar.get(by_owner, {"User-Agent": "operator/1"}).outcome == "hit"
        assert not [each for each in audit.requests("/configmaps") if each["userAgent"] == "operator/1"]
        assert outcomes("operator/1 reconciler") == ["live", "live"]
    wait_until(lambda: not sidecar.get("/cachesvc/v1/watchers").json["items"])
    assert outcomes("operator/1")[1] == "hit"


def test_election_reads_the_current_lease_whatever_the_config(api, hop, start_behind_hop, namespace):
    leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
    api.post(leases, {"metadata": {"name": "lock"}, "spec": {"holderIdentity": "old"}}).ok()
    stream = hop.on(informer_watch)
    entry = {"resource": "coordination.k8s.io/v1/leases", "namespaces": [namespace], "plainReads": "cached"}
    sidecar = start_behind_hop(entry)
    stream.held = True
    api.patch(f"{leases}/lock", {"spec": {"holderIdentity": "new"}}).ok()
    assert sidecar.get(f"{leases}/lock?resourceVersion=0").json["spec"] == {"holderIdentity": "old"}
    plain = sidecar.get(f"{leases}/lock")
    assert (plain.outcome, plain.json["spec"]) == ("live", {"holderIdentity": "new"})
