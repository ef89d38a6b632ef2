"""Accept headers, parameters and paths that are unusual or malformed."""

import pytest

from tests.support.parity import METADATA, METADATA_LIST, PROTOBUF, TABLE


@pytest.mark.parametrize("resource", ["v1/pods", "widgets"])
@pytest.mark.parametrize(
    "accept",
    [
        *(TABLE, f"{TABLE},application/json", "application/yaml", "application/yaml,application/json"),
        *("application/json;q=0.5,application/yaml", PROTOBUF, "text/html", METADATA_LIST, "junk"),
        METADATA.replace("v=v1", "v=v1beta1"),
    ],
)
def test_format_that_the_cache_does_not_keep_is_a_bypass(same, world, resource, accept):
    same(f"{world.path(resource)}/web", "format", {"Accept": accept})


@pytest.mark.parametrize(
    "accept",
    [
        *("", "*/*", "application/json; charset=utf-8", "text/html,*/*;q=0.8"),
        *("application/yaml;q=0.5,application/json", f"application/json,{TABLE}", "*/*,application/json"),
        "text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2",
        "application/json; drop=metadata.managedFields,*/*; drop=metadata.managedFields",
    ],
)
def test_accept_that_prefers_json_is_a_hit(same, world, accept):
    same(world.path("v1/pods"), headers={"Accept": accept}, status=200)


@pytest.mark.parametrize(
    "accept",
    [
        *("application/*", "*", "*/*,application/yaml;q=0.5", f"*/*,{METADATA};q=0.5"),
        *("application/json;q= 1,application/yaml;q=0.5", METADATA.replace(";g=", ";\tg=")),
    ],
)
def test_accept_that_the_apiserver_reads_in_its_own_way_gets_its_answer(same, world, accept):
    same(f"{world.path('v1/pods')}/web", None, {"Accept": accept})


@pytest.mark.parametrize("fallback", ["*/*", "application/json"])
def test_client_that_prefers_protobuf_and_takes_json_gets_json(sidecar, api, world, fallback):
    path = f"{world.path('v1/pods')}/web"
    sidecar.get(path).ok()  # Ends the fence of any earlier answer that the sidecar could not read.
    answer = sidecar.get(path, {"Accept": f"{PROTOBUF}, {fallback}"})
    assert (answer.outcome, answer.headers["Content-Type"]) == ("hit", "application/json")
    assert answer.json == api.get(path).json


@pytest.mark.parametrize(
    "query",
    [
        *(
            "nope=1",
            "limit=x",
            "limit=-1",
            "limit=1.5",
            "limit=",
            "limit=1&limit=2",
            "limit=1;a=b",
            "pretty=%zz",
        ),
        *(
            "timeout=soon",
            "timeoutSeconds=x",
            "resourceVersion=x",
            "resourceVersion=-1",
            f"resourceVersion={2**64}",
        ),
        *("resourceVersionMatch=NotOlderThan", "resourceVersionMatch=Nope&resourceVersion=1"),
        *("resourceVersionMatch=Exact&resourceVersion=0", "sendInitialEvents=true", "labelSelector=%ff"),
    ],
)
def test_unknown_or_malformed_parameter_is_left_to_the_apiserver(same, world, query):
    same(f"{world.path('v1/configmaps')}?{query}", "parameter")


@pytest.mark.parametrize(
    "query",
    [
        *(
            "sendInitialEvents=true",
            "resourceVersionMatch=NotOlderThan&resourceVersion=1",
            "labelSelector=a+b",
        ),
        *("sendInitialEvents=true&resourceVersionMatch=Exact", "fieldSelector=a%3Db", "timeoutSeconds=x"),
    ],
)
def test_malformed_watch_gets_the_apiservers_error(same, world, query):
    assert same(f"{world.path('v1/configmaps')}?watch=1&{query}", "parameter").status >= 400


@pytest.mark.parametrize(
    "suffix", ["//web", "/./web", "/db/../web", "/..", "/a%25b", "/web//", "/%2e", "/%ff"]
)
def test_oddly_spelt_path_is_left_to_the_apiserver(same, world, suffix):
    assert same(world.path("v1/configmaps") + suffix, outcome=None).outcome != "hit"


def test_path_of_the_wrong_scope_is_left_to_the_apiserver(same, world):
    for resource in ("widgets", "v1/podtemplates"):
        same(f"{world.path(resource, namespace='')}/web", "parameter")
    same(f"/api/v1/namespaces/{world.namespace}/nodes", "parameter", status=404)
    same(f"/apis/{world.group}/v1/namespaces/{world.namespace}/gadgets/web", "parameter", status=404)
