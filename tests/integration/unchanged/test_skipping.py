import copy

import pytest

from tests.support.hop import informer_watch
from tests.support.managed import configmaps_in, managed_sidecar, turn_with
from tests.support.objects import configmap, pod
from tests.support.parity import METADATA
from tests.support.waiting import wait_until
from tests.support.workers import QueueClient, owned_by

APPLY, JSON_PATCH = "application/apply-patch+yaml", "application/json-patch+json"
AS_WRITER = {"User-Agent": "tests"}
SKIPPED, SENT = "cachesvc; hit; detail=unchanged", "cachesvc; fwd=method"
WANTED = configmap("a", {"app": "web"}, {"color": "blue"})


@pytest.fixture(scope="module")
def shared(cluster, tmp_path_factory):
    with managed_sidecar(cluster, tmp_path_factory.mktemp("sidecar"), allowWrites=True) as sidecar:
        yield sidecar


@pytest.fixture
def sidecar(shared):
    with turn_with(shared):
        yield shared


@pytest.fixture
def maps(api, namespace):
    """It holds WANTED, which the sidecar has never seen applied."""
    apply(api, configmaps_in(namespace), WANTED).ok()
    return configmaps_in(namespace)


def apply(client, collection, body, query="", headers=None, subresource=""):
    path = f"{collection}/{body['metadata']['name']}{subresource}?fieldManager=controller&force=true{query}"
    return client.request("PATCH", path, body, {"Content-Type": APPLY} | (headers or {}))


def result(response):
    return response.headers["Cache-Status"]


def test_an_unchanged_apply_is_answered_from_the_cache(api, sidecar, namespace, maps, audit):
    sidecar.add("v1/configmaps", namespace, unchangedWrites="skip")
    skipped = sidecar.metric("cachesvc_writes_total", result="skipped")
    with sidecar.watch(f"{maps}?watch=1&labelSelector=app", AS_WRITER):
        response = apply(sidecar, maps, WANTED)
        assert (response.status, result(response)) == (200, SKIPPED)
        assert not [each for each in audit.requests(maps) if each["verb"] == "patch"]
        assert response.json == apply(api, maps, WANTED).json
        assert result(apply(sidecar, maps, WANTED | {"data": {"color": "red"}})) == SENT
    assert sidecar.metric("cachesvc_writes_total", result="skipped") == skipped + 1


def test_by_default_it_is_sent_and_counted(sidecar, namespace, maps):
    sidecar.add("v1/configmaps", namespace)
    with sidecar.watch(f"{maps}?watch=1", AS_WRITER):
        assert result(apply(sidecar, maps, WANTED)) == SENT
        assert "changed nothing: 1 of v1/configmaps" in sidecar.get("/cachesvc/v1/suggestion").json["config"]
        # Where entries overlap, all of them must allow it.
        sidecar.add("v1/configmaps", namespace, labelSelector="app", unchangedWrites="skip")
        assert result(apply(sidecar, maps, WANTED)) == SENT


def test_it_is_sent_unless_the_writer_would_hear_of_a_change(sidecar, namespace, maps):
    sidecar.add("v1/configmaps", namespace, unchangedWrites="skip")
    with (
        sidecar.watch(f"{maps}?watch=1", {"User-Agent": "another"}),
        sidecar.watch(f"{maps}?watch=1&labelSelector=app=db", AS_WRITER),
        sidecar.watch(f"{maps}?watch=1&fieldSelector=metadata.name=b", AS_WRITER),
        sidecar.watch(f"{maps}?watch=1&cachesvc.predicate=labels", AS_WRITER),
    ):
        assert result(apply(sidecar, maps, WANTED)) == SENT
        with sidecar.watch(f"{maps}?watch=1", AS_WRITER | {"Accept": METADATA}):
            assert result(apply(sidecar, maps, WANTED)) == SKIPPED
        wait_until(lambda: result(apply(sidecar, maps, WANTED)) == SENT)


def test_what_only_the_apiserver_can_answer_is_sent(sidecar, namespace, maps):
    sidecar.add("v1/configmaps", namespace, unchangedWrites="skip")
    stale = WANTED | {"metadata": WANTED["metadata"] | {"resourceVersion": "1"}}
    with sidecar.watch(f"{maps}?watch=1", AS_WRITER):
        assert result(apply(sidecar, maps, WANTED)) == SKIPPED
        for code, body, options in [
            (200, WANTED, {"query": "&dryRun=All"}),
            (200, WANTED, {"headers": {"Cache-Control": "no-cache"}}),
            (200, WANTED, {"headers": {"Accept": "application/yaml"}}),
            (200, WANTED, {"headers": {"Accept": METADATA}}),
            (403, WANTED, {"headers": {"Impersonate-User": "nobody"}}),
            (400, WANTED, {"query": "&timeout=soon"}),
            (422, WANTED, {"query": "&fieldValidation=Lax"}),
            (409, stale, {}),
        ]:
            response = apply(sidecar, maps, body, **options)
            assert (response.status, result(response)) == (code, SENT), options
        # The conflict said that the cache may be behind, and the next answer that it is not.
        assert [result(apply(sidecar, maps, WANTED)) for _ in range(2)] == [SENT, SKIPPED]


@pytest.mark.parametrize("drops", [False, True])
def test_a_repeat_is_skipped_until_the_object_changes(api, sidecar, namespace, drops):
    pods, wanted = f"/api/v1/namespaces/{namespace}/pods", pod("a", {"app": "web"})
    wanted["spec"]["containers"][0]["resources"] = {"limits": {"cpu": 0.5}}
    apply(api, pods, wanted).ok()
    sidecar.add("v1/pods", namespace, unchangedWrites="skip", dropManagedFields=drops)
    with sidecar.watch(f"{pods}?watch=1", AS_WRITER):
        assert [result(apply(sidecar, pods, wanted)) for _ in range(2)] == [SENT, SKIPPED]
        sidecar.catch_up(pods, api.patch(f"{pods}/a", {"metadata": {"labels": {"app": "db"}}}).version)
        repaired = apply(sidecar, pods, wanted)
        assert (result(repaired), repaired.json["metadata"]["labels"]) == (SENT, {"app": "web"})
        sidecar.catch_up(pods, repaired.version)
        assert result(apply(sidecar, pods, wanted)) == SKIPPED


def test_other_writes_are_skipped_only_once_they_have_changed_nothing(api, sidecar, namespace, maps):
    sidecar.add("v1/configmaps", namespace, unchangedWrites="skip")
    path = f"{maps}/a"

    def results(count, send):
        for _ in range(count):
            sidecar.catch_up(maps, api.get(path).version)
            yield result(send())

    with sidecar.watch(f"{maps}?watch=1", AS_WRITER):
        same = api.get(path).json
        assert list(results(2, lambda: sidecar.put(path, same))) == [SENT, SKIPPED]
        setting = [{"op": "add", "path": "/metadata/finalizers", "value": ["example.com/a"]}]
        assert list(results(3, lambda: sidecar.patch(path, setting, JSON_PATCH))) == [SENT, SENT, SKIPPED]
        appending = [{"op": "add", "path": "/metadata/finalizers/-", "value": "example.com/b"}]
        assert list(results(2, lambda: sidecar.patch(path, appending, JSON_PATCH))) == [SENT, SENT]
        guarded = {"metadata": {"resourceVersion": str(api.get(path).version)}, "data": {"size": "1"}}
        sidecar.catch_up(maps, api.get(path).version)
        sidecar.catch_up(maps, sidecar.patch(path, guarded).ok().version)
        assert sidecar.patch(path, guarded).status == 409


def test_a_write_that_undoes_the_writers_own_is_sent_while_the_watch_is_late(api, sidecar, namespace, maps):
    tap = sidecar.tap(maps)
    sidecar.add("v1/configmaps", namespace, unchangedWrites="skip")
    with sidecar.watch(f"{maps}?watch=1", AS_WRITER):
        tap.held = True
        apply(sidecar, maps, WANTED | {"data": {"color": "red"}}).ok()
        assert result(apply(sidecar, maps, WANTED)) == SENT
    assert api.get(f"{maps}/a").json["data"] == WANTED["data"]


def test_a_change_that_races_a_skipped_write_is_heard_and_repaired(api, sidecar, namespace, maps):
    tap = sidecar.tap(maps)
    sidecar.add("v1/configmaps", namespace, unchangedWrites="skip")
    with sidecar.watch(f"{maps}?watch=1", AS_WRITER) as watch:
        tap.held = True
        api.patch(f"{maps}/a", {"data": {"color": "red"}}).ok()
        assert result(apply(sidecar, maps, WANTED)) == SKIPPED
        tap.held = False
        assert watch.wait_for(2)[1]["object"]["data"] == {"color": "red"}
        assert result(apply(sidecar, maps, WANTED)) == SENT
    assert api.get(f"{maps}/a").json["data"] == WANTED["data"]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_change_heard_through_a_quicker_informer_is_repaired(api, sidecar, namespace, maps, is_deleted):
    sidecar.add("v1/configmaps", namespace, metadataOnly=True)
    tap = sidecar.hop.on(lambda seen: informer_watch(seen) and "labelSelector" in seen.query)
    sidecar.add("v1/configmaps", namespace, labelSelector="app", unchangedWrites="skip")
    with sidecar.watch(f"{maps}?watch=1", AS_WRITER | {"Accept": METADATA}) as watch:
        assert result(apply(sidecar, maps, WANTED)) == SKIPPED
        tap.held = True
        (api.delete(f"{maps}/a") if is_deleted else api.patch(f"{maps}/a", {"data": {"color": "red"}})).ok()
        watch.wait_for(2)
        assert result(apply(sidecar, maps, WANTED)) == SENT
    assert api.get(f"{maps}/a").json["data"] == WANTED["data"]


def test_a_claimed_write_is_skipped_only_if_a_change_would_run_its_key_again(
    api, start_sidecar, namespace, maps
):
    secrets = f"/api/v1/namespaces/{namespace}/secrets"
    parent = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "p"}, "data": {"a": "MQ=="}}
    child = copy.deepcopy(WANTED)
    child["metadata"] |= {"name": "child", "ownerReferences": owned_by(apply(api, secrets, parent).json)}
    apply(api, maps, child).ok()
    queue = {"name": "q", "for": {"resource": "v1/secrets", "predicate": "labels"}, "owns": ["v1/configmaps"]}
    defaults = {"namespaces": [namespace], "unchangedWrites": "skip"}
    sidecar = start_sidecar(allowWrites=True, defaults=defaults, queues=[queue])
    worker = QueueClient(sidecar, "q")
    claim = worker.next()
    claimed = {"Cachesvc-Claim": claim["id"]}
    assert result(apply(sidecar, maps, child, headers=claimed)) == SKIPPED
    assert result(apply(sidecar, maps, child)) == SENT
    assert result(apply(sidecar, maps, WANTED, headers=claimed)) == SENT
    assert result(apply(sidecar, secrets, parent, headers=claimed)) == SENT
    assert worker.done(claim).status == 204
    assert apply(sidecar, maps, child, headers=claimed).status >= 400
