"""One sidecar, and objects that no test changes, for the whole package."""

import uuid
from dataclasses import dataclass

import pytest

from tests.integration.parity import samples
from tests.support.managed import CACHED_ONLY, managed_sidecar
from tests.support.objects import CRDS, crd, install_crd
from tests.support.parity import Pair, minor_version
from tests.support.waiting import wait_until


@dataclass
class World:
    namespace: str
    group: str
    cluster_scoped: set

    def path(self, resource, namespace=None):
        """`widgets` and the cluster-scoped `gadgets` are custom. A namespace of "" is all."""
        root, _, plural = self.spell(resource).rpartition("/")
        namespace = self.namespace if namespace is None else namespace
        within = f"/namespaces/{namespace}" if namespace and resource not in self.cluster_scoped else ""
        return f"/{'api' if root == 'v1' else 'apis'}/{root}{within}/{plural}"

    def spell(self, resource):
        return resource if "/" in resource else f"{self.group}/v1/{resource}"

    def name_in(self, resource):
        return self.namespace if resource in self.cluster_scoped - {"gadgets"} else "web"


def create(api, path, sample):
    created = api.post(path, sample).ok().json
    if "status" in sample:
        api.patch(f"{path}/{created['metadata']['name']}/status", {"status": sample["status"]}).ok()


@pytest.fixture(scope="package")
def world(api, new_namespace):
    name = f"parity-{uuid.uuid4().hex[:8]}"
    cluster_wide = samples.cluster_scoped(name)
    world = World(name, f"{name}.example.com", {*cluster_wide, "gadgets", "v1/namespaces"})
    for each in (name, f"{name}-b", f"{name}0", f"{name}-ending"):
        new_namespace(each)
    api.delete(f"/api/v1/namespaces/{name}-ending").ok()
    install_crd(api, crd(world.group, versions=("v1", "v2")))
    install_crd(api, crd(world.group, "Gadget", "Cluster"))
    custom = {"widgets": samples.widgets(world.group), "gadgets": samples.widgets(world.group, "Gadget")}
    for resource, objects in (samples.namespaced(name) | cluster_wide | custom).items():
        for sample in objects:
            create(api, world.path(resource), sample)
    for namespace in (name, f"{name}-b", f"{name}0"):
        create(
            api, world.path("v1/podtemplates", namespace), samples.named("web", template=samples.template())
        )
    for namespace in (f"{name}-b", f"{name}0"):
        create(api, world.path("widgets", namespace), samples.widgets(world.group)[3])
    yield world
    for resource, objects in cluster_wide.items():
        for sample in objects:
            api.delete(f"{world.path(resource)}/{sample['metadata']['name']}").ok()
    for plural in custom:
        api.delete(f"{CRDS}/{plural}.{world.group}").ok()


@pytest.fixture(scope="package")
def sidecar(cluster, tmp_path_factory, world):
    here = [{"resource": each, "namespaces": [world.namespace]} for each in samples.namespaced("")]
    everywhere = map(world.spell, ["widgets", "v1/podtemplates", *world.cluster_scoped])
    folder = tmp_path_factory.mktemp("parity")
    with managed_sidecar(cluster, folder, behind_hop=False, resources=[*here, *everywhere]) as sidecar:
        yield sidecar


@pytest.fixture(scope="package")
def same(api, sidecar):
    return Pair(api, sidecar).same


@pytest.fixture(scope="package")
def minor(api):
    return minor_version(api)


@pytest.fixture
def namespace(namespace, sidecar):
    """The next test may compare the list of all namespaces, so the cache must have this one."""
    wait_until(lambda: sidecar.get(f"/api/v1/namespaces/{namespace}", CACHED_ONLY).ok())
    return namespace
