"""Indexes are field selectors, and agree with a brute-force filter of the apiserver's list."""

import random

import pytest

from tests.support.managed import INFORMERS
from tests.support.objects import configmap, crd, custom, install_crd, pod
from tests.support.waiting import wait_until

OWNER = "metadata.ownerReferences.uid"
VALUES = ("x", "y", "z")
VALUES_AT = {
    OWNER: lambda item: [owner["uid"] for owner in item["metadata"].get("ownerReferences", [])],
    "spec.color": lambda item: [item["spec"].get("color")],
    "spec.parts.tags": lambda item: [tag for part in item["spec"]["parts"] for tag in part.get("tags", [])],
}


def owners(*uids):
    return [{"apiVersion": "v1", "kind": "ConfigMap", "name": uid, "uid": uid} for uid in uids]


def random_widget(group, name, chance):
    def some():
        return chance.sample(VALUES, chance.randrange(3))

    color = {"color": chance.choice(VALUES)} if chance.random() < 0.8 else {}
    parts = [{"tags": some()} if chance.random() < 0.8 else {} for _ in range(chance.randrange(3))]
    widget = custom(group, name, {"team": chance.choice(VALUES)}, parts=parts, **color)
    widget["metadata"]["ownerReferences"] = owners(*some())
    return widget


def assert_lookups_equal_brute_force(sidecar, path, items, fields):
    for field in fields:
        for value in VALUES:
            having = [item for item in items if value in VALUES_AT[field](item)]
            expected = {
                f"{field}={value}": having,
                f"{field}!={value}": [item for item in items if item not in having],
                f"{field}={value}&labelSelector=team=x": [
                    item for item in having if item["metadata"]["labels"]["team"] == "x"
                ],
            }
            for selector, matching in expected.items():
                assert sidecar.get(f"{path}?fieldSelector={selector}").ok().json["items"] == matching, (
                    selector
                )


def replay(events):
    state = {}
    for event in events:
        name = event["object"]["metadata"]["name"]
        assert (name in state) == (event["type"] != "ADDED"), event
        state[name] = event["object"]
        if event["type"] == "DELETED":
            del state[name]
    return [state[name] for name in sorted(state)]


def test_lookups_and_watches_equal_brute_force_under_churn(api, sidecar, namespace, group):
    install_crd(api, crd(group))
    path, chance, versions = f"/apis/{group}/v1/namespaces/{namespace}/widgets", random.Random(4), {}

    def churn():
        for _ in range(20):
            name = f"w{chance.randrange(15)}"
            widget = random_widget(group, name, chance)
            if name not in versions:
                versions[name] = api.post(path, widget).ok().version
            elif chance.random() < 0.3:
                api.delete(f"{path}/{name}").ok()
                del versions[name]
            else:
                widget["metadata"]["resourceVersion"] = str(versions[name])
                versions[name] = api.put(f"{path}/{name}", widget).ok().version
        items = api.get(path).json["items"]
        wait_until(lambda: sidecar.get(path).json["items"] == items)
        return items

    churn()
    sidecar.add(f"{group}/v1/widgets", namespace, indexes=["spec.color"])
    fields = [OWNER, "spec.color"]
    with sidecar.watch(f"{path}?watch=1&fieldSelector={OWNER}=x") as watch:
        for turn in range(6):
            items = churn()
            if turn == 2:
                sidecar.add(f"{group}/v1/widgets", namespace, indexes=["spec.parts.tags"])
                fields.append("spec.parts.tags")
            assert_lookups_equal_brute_force(sidecar, path, items, fields)
        owned = [item for item in items if "x" in VALUES_AT[OWNER](item)]
        assert owned
        wait_until(lambda: replay(watch.events) == owned)
    assert sidecar.metric("cachesvc_informer_relists_total") == 0


def test_pods_are_found_by_the_secret_that_they_mount(api, sidecar, namespace):
    pods = f"/api/v1/namespaces/{namespace}/pods"
    for name, secrets in {"both": ["tls", "db"], "db": ["db"], "none": []}.items():
        volumes = [{"name": each, "secret": {"secretName": each}} for each in secrets]
        api.post(pods, pod(name, volumes=[{"name": "tmp", "emptyDir": {}}, *volumes], nodeName=name)).ok()
    sidecar.add("v1/pods", namespace, indexes=["spec.volumes.secret.secretName"])
    url = f"{pods}?fieldSelector=spec.volumes.secret.secretName"
    assert sidecar.get(f"{url}=db").names == ["both", "db"]
    assert sidecar.get(f"{url}=db,spec.volumes.secret.secretName=tls").names == ["both"]
    assert sidecar.get(f"{url}=db,spec.nodeName=db").names == ["db"]


def test_lookup_before_the_sync_gets_503_and_is_never_forwarded(api, sidecar, namespace, maps):
    api.post(maps, configmap("child", ownerReferences=owners("x"))).ok()
    load = sidecar.hop.on(lambda seen: seen.path == maps, held=True)
    sidecar.post(INFORMERS, {"resource": "v1/configmaps", "namespaces": [namespace]}).ok()
    early = sidecar.get(f"{maps}?fieldSelector={OWNER}=x&timeout=1s")
    assert (early.status, early.outcome) == (503, "not-synced")
    assert early.headers["Retry-After"]
    load.held = False
    assert wait_until(lambda: sidecar.get(f"{maps}?fieldSelector={OWNER}=x").ok()).names == ["child"]
    assert all(seen.from_sidecar for seen in sidecar.hop.requests)


@pytest.mark.parametrize(
    ("url", "headers", "reason"),
    [
        ("/api/v1/secrets", None, "no-informer"),
        ("/api/v1/configmaps", None, "uncovered-namespace"),
        ("/api/v1/namespaces/default/configmaps", {"Cache-Control": "no-cache"}, "live"),
    ],
)
def test_lookup_that_the_cache_could_never_answer_gets_400(sidecar, url, headers, reason):
    sidecar.add("v1/configmaps", "default")
    response = sidecar.get(f"{url}?fieldSelector={OWNER}=x", headers)
    assert (response.status, response.outcome) == (400, reason)
    assert OWNER in response.json["message"]
    assert all(seen.from_sidecar for seen in sidecar.hop.requests)
