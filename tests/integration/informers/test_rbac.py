"""Permissions may be granted late, or taken away."""

import pytest

from tests.support.hop import informer_watch
from tests.support.managed import CACHED_ONLY, ManagedSidecar
from tests.support.objects import configmap
from tests.support.waiting import wait_until

RBAC = "/apis/rbac.authorization.k8s.io/v1"


@pytest.fixture
def start_as_account(api, hop, namespace, tmp_path):
    """Starts a sidecar as a service account that has no role yet."""
    accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
    api.post(accounts, {"metadata": {"name": "sidecar"}}).ok()
    token = api.post(f"{accounts}/sidecar/token", {"spec": {}}).ok().json["status"]["token"]
    return lambda *resources: ManagedSidecar(tmp_path, hop, {"resources": resources}, token)


@pytest.fixture
def grant(api, namespace):
    """Returns the URL of the new binding."""

    def create(*verbs, cluster_wide=False):
        root = f"{RBAC}/cluster" if cluster_wide else f"{RBAC}/namespaces/{namespace}/"
        metadata = {"name": "-".join([namespace, *verbs])}
        rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": verbs}
        api.post(f"{root}roles", {"metadata": metadata, "rules": [rule]}).ok()
        binding = {
            "metadata": metadata,
            "roleRef": {"kind": "ClusterRole" if cluster_wide else "Role", **metadata},
            "subjects": [{"kind": "ServiceAccount", "name": "sidecar", "namespace": namespace}],
        }
        api.post(f"{root}rolebindings", binding).ok()
        return f"{root}rolebindings/{metadata['name']}"

    return create


def test_forbidden_informer_names_the_verb_that_it_lacks_and_heals(
    api, start_as_account, grant, namespace, maps
):
    api.post(maps, configmap("a")).ok()
    with start_as_account({"resource": "v1/configmaps", "namespaces": [namespace]}) as sidecar:

        def assert_lacks(verb):
            cause = f'cannot {verb} resource "configmaps"'
            (informer,) = wait_until(lambda: [e for e in sidecar.informers() if cause in (e["error"] or "")])
            assert informer["state"] == "forbidden"
            unready = sidecar.get("/readyz")
            assert unready.status == 503
            assert cause in unready.body.decode()
            assert cause in sidecar.log

        assert_lacks("watch")  # Its first request is a streaming list.
        refused = sidecar.get(maps)
        assert (refused.status, refused.outcome) == (403, "forbidden")
        grant("list")
        listed = wait_until(lambda: sidecar.get(maps).ok())
        assert_lacks("watch")
        assert (listed.names, listed.outcome) == (["a"], "forbidden")
        grant("watch")
        assert sidecar.wait_ready().get(maps, CACHED_ONLY).names == ["a"]


def test_watcher_moves_to_the_narrower_informer_when_the_wider_is_forbidden(
    api, hop, start_as_account, grant, namespace, maps
):
    grant("list", "watch")
    wide_binding = grant("list", "watch", cluster_wide=True)
    with start_as_account() as sidecar:
        wide = sidecar.add("v1/configmaps", labelSelector=f"test={namespace}")
        narrow = sidecar.add("v1/configmaps", namespace, labelSelector=f"test={namespace}")
        url = f"?labelSelector=test={namespace}"
        with sidecar.watch(f"{maps}{url}&watch=1") as watch:
            api.delete(wide_binding).ok()
            wait_until(lambda: sidecar.get(f"/cachesvc/live/api/v1/configmaps{url}").status == 403)
            hop.end(informer_watch)
            sidecar.wait_for(wide, state="forbidden")
            sidecar.wait_for(narrow, state="synced", sharedWith=None)
            created = api.post(maps, configmap("a", {"test": namespace}))
            sidecar.catch_up(maps + url, created.version)
            watch.wait_for(1)
            assert watch.summary == [("ADDED", "a")]

            grant("watch", "list", cluster_wide=True)
            sidecar.wait_for(narrow, sharedWith=wide)
            api.delete(f"{maps}/a").ok()
            watch.wait_for(2)
            assert watch.summary == [("ADDED", "a"), ("DELETED", "a")]
