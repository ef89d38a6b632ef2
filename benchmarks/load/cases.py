"""What the sidecar asks of the apiserver by itself, where no program is needed to show it."""

from collections.abc import Iterator

from benchmarks.checks import require
from benchmarks.load.meter import Load, Meter
from benchmarks.report import SIDECAR, Figure, Row
from tests.support.objects import configmap, pod
from tests.support.sidecar import Sidecar

_TENANTS, _WRITES = 100, 200
_RESOURCES = ("v1/configmaps", "v1/services", "apps/v1/deployments")
_CORE = "/api/v1/namespaces/default"


def tenants(meter: Meter) -> Iterator[Row]:
    for number in range(_TENANTS):
        metadata = {"name": f"tenant-{number}", "labels": {"tenant": "yes"}}
        meter.api.post("/api/v1/namespaces", {"metadata": metadata}).ok()
    config = {"defaults": {"namespaceSelector": "tenant", "allNamespaces": "merge"}, "resources": _RESOURCES}
    load = meter.begin()
    with Sidecar(meter.folder / "sidecar", meter.kubeconfig, config) as sidecar:
        sidecar.wait_ready(300)
        meter.settle()
        synced = sum(each["state"] == "synced" for each in sidecar.informers() if each["namespace"])
        require(synced == _TENANTS * len(_RESOURCES), f"Only {synced} members have synced.")
        yield _row(f"Three resources in {_TENANTS} tenants start", load(), at_most=synced + 10)


def unread_writes(meter: Meter) -> Iterator[Row]:
    """Their responses do not show the object, and no read follows."""
    for number in range(_WRITES):
        meter.api.post(f"{_CORE}/pods", pod(f"n{number}")).ok()
        meter.api.post(f"{_CORE}/configmaps", configmap(f"n{number}")).ok()
    node = {"target": {"kind": "Node", "name": "any"}}
    config = {"allowWrites": True, "resources": ["v1/pods", "v1/configmaps"]}
    with Sidecar(meter.folder / "sidecar", meter.kubeconfig, config) as sidecar:
        writes = {
            "conflicts": (
                409,
                lambda n: sidecar.put(f"{_CORE}/configmaps/{n}", configmap(n, resourceVersion="1")),
            ),
            "404s": (404, lambda n: sidecar.delete(f"{_CORE}/configmaps/absent-{n}")),
            "bindings": (
                201,
                lambda n: sidecar.post(f"{_CORE}/pods/{n}/binding", {"metadata": {"name": n}} | node),
            ),
        }
        sidecar.wait_ready()
        meter.settle()
        for name, (code, write) in writes.items():
            load = meter.begin()
            codes = {write(f"n{number}").status for number in range(_WRITES)}
            require(codes == {code}, f"The {name} were answered with {codes}.")
            meter.settle()
            yield _row(f"{_WRITES} {name} that no read follows", load(), at_most=_WRITES)


def _row(title: str, load: Load, at_most: int) -> Row:
    figure = Figure("but for upkeep", [len(load.requests) - load.upkeep], at_most=at_most)
    return Row(title, "requests", {SIDECAR: [len(load.requests)]}, figure, str(load))


CASES = {"tenants": tenants, "unread-writes": unread_writes}
