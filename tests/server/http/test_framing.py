import pytest

from cachesvc.server.http.framing import asks_for_tunnel


@pytest.mark.parametrize(
    ("prefix", "is_known"),
    [
        (b"", True),
        (b"/cachesvc/live", True),
        (b"/cachesvc/claimed/api1", True),
        (b"/cachesvc/claimed/1/cachesvc/live", True),
        (b"/cachesvc/lively", False),
        (b"/other", False),
    ],
)
def test_tunnel_is_seen_behind_the_prefixes_that_the_application_strips(prefix, is_known):
    url = prefix + b"/api/v1/namespaces/a/pods/p/exec?command=sh"
    assert asks_for_tunnel(url, b"spdy/3.1") is is_known
    assert not asks_for_tunnel(url, b"h2c")
