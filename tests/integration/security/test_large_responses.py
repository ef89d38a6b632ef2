"""A response too large to keep is passed on as it comes, behind its fence."""

import contextlib
import json

import pytest

from tests.support.hop import informer_watch
from tests.support.objects import configmap
from tests.support.sidecar import CACHED_ONLY


@pytest.fixture
def large(api, sidecar, configmaps):
    names = [f"large-{number}" for number in range(3)]
    for name in names:
        created = api.post(configmaps, configmap(name, {"size": "large"}, {"a": "x" * 500_000})).ok()
    sidecar.catch_up(configmaps, created.version)
    yield names
    api.delete(f"{configmaps}?labelSelector=size").ok()


def test_delete_collection_is_fenced_by_the_time_its_answer_begins(
    start_behind_hop, hop, entry, configmaps, large
):
    events = hop.on(informer_watch)
    sidecar = start_behind_hop(entry, allowWrites=True)
    events.held = True
    # Had the sidecar waited for the end of this answer, it could only have said 503.
    hop.on(lambda seen: seen.method == "DELETE", cut_after=1_000_000)
    with contextlib.closing(sidecar.connect()) as connection:
        connection.request("DELETE", f"{configmaps}?labelSelector=size")
        answer = connection.getresponse()
        assert (answer.status, answer.headers["Cache-Status"]) == (200, "cachesvc; fwd=method")
        assert sidecar.get(f"{configmaps}/{large[0]}", CACHED_ONLY).status in (404, 504)
        assert sidecar.get(configmaps).names == ["sample"]
        with pytest.raises(Exception, match=r"IncompleteRead|reset"):
            answer.read()


def test_streamed_answers_arrive_whole(sidecar, api, configmaps, large):
    for path in (f"{configmaps}/{large[0]}", f"{configmaps}?labelSelector=size"):
        live, direct = sidecar.get(f"/cachesvc/live{path}").ok().json, api.get(path).json
        assert live.get("items", live) == direct.get("items", direct)
    assert sidecar.delete(f"{configmaps}?labelSelector=size").ok().names == large


@pytest.mark.parametrize("method", ["GET", "PUT"])
def test_answer_larger_than_any_object_arrives_whole_and_is_fenced(sidecar, upstream, configmaps, method):
    body = json.dumps(configmap("sample", data={"a": "x" * (12 << 20)})).encode()
    upstream.on(lambda seen: not seen.from_sidecar, times=1, answer=(200, {}, body))
    assert sidecar.request(method, f"/cachesvc/live{configmaps}/sample").body == body
    after = sidecar.get(f"{configmaps}/sample").ok()
    assert (after.outcome, after.json.get("data")) == ("fence", None)
