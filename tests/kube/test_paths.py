import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from cachesvc.kube import paths
from cachesvc.kube.paths import is_plain_tunnel, opens_tunnel, parse_path

POD = "/api/v1/namespaces/a/pods/p"
SEGMENTS = (
    "namespaces",
    "watch",
    "pods",
    "name",
    "status",
    "finalize",
    "exec",
    "proxy",
    "",
    ".",
    "..",
    "a%",
    "\ufffd",
)
PATHS = st.builds(
    lambda root, rest: "/".join([root, *rest]),
    st.sampled_from(["/api", "/api/v1", "/apis/apps", "/apis/apps/v1", "/api/v1/namespaces/a", POD]),
    st.lists(st.sampled_from(SEGMENTS), max_size=4),
)


@given(st.lists(PATHS, min_size=10, max_size=10))
def test_remembered_collection_changes_no_parse(some):
    assert list(map(parse_path, some)) == list(map(paths._parse_whole, some))


@pytest.mark.parametrize("root", ["/api/v1", "/api/v1/watch", "/apis/example.com/v1"])
def test_collection_in_an_empty_namespace_is_that_of_all_namespaces(root):
    assert parse_path(f"{root}/namespaces//pods") == structs.replace(parse_path(f"{root}/pods"), odd=True)


@given(PATHS)
def test_whatever_may_pass_as_a_tunnel_is_refused_without_allow_tunnels(path):
    assert opens_tunnel(path) or not is_plain_tunnel(path)


@pytest.mark.parametrize("ending", ["exec", "attach", "portforward", "proxy", "proxy/", "proxy/a//b%20c"])
def test_tunnel_is_plain(ending):
    assert is_plain_tunnel(f"{POD}/{ending}")


@pytest.mark.parametrize(
    "ending", ["log", "EXEC", "exec/..", "proxy/../../q", "proxy/%2e%2e/", "proxy/..\\status", "log/../exec"]
)
def test_path_that_a_server_could_take_for_a_write_is_no_plain_tunnel(ending):
    assert not is_plain_tunnel(f"{POD}/{ending}")


@pytest.mark.parametrize("ending", ["w//exec", "//w/proxy", "w/./exec", "w%2F/exec", "w\\/exec", "w;/exec"])
def test_odd_segment_before_the_subresource_makes_no_plain_tunnel(ending):
    assert not is_plain_tunnel(f"/apis/example.com/v1/namespaces/a/widgets/{ending}")
