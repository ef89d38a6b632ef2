"""Expected values follow Go's golang.org/x/net/http/httpproxy. Nothing here connects."""

import pytest

from cachesvc.upstream.auth.addresses import proxy_for

PROXY = "http://127.0.0.1:3128"


@pytest.mark.parametrize(
    ("host", "no_proxy", "direct"),
    [
        ("192.0.2.1", "", False),
        ("192.0.2.1", "*", True),
        ("192.0.2.1", "192.0.2.0/24", True),
        ("192.0.2.1", "192.0.2.77/24", True),
        ("192.0.2.1", "198.51.100.0/24", False),
        ("192.0.2.1", "a.test, ,192.0.2.1 ,", True),
        ("192.0.2.1", "192.0.2.1:443", True),
        ("192.0.2.1:6443", "192.0.2.1:443", False),
        ("192.0.2.1", "2.1", False),
        ("192.0.2.1", "2001:db8::/32,nonsense/99", False),
        ("[2001:db8::1]", "2001:db8::/32", True),
        ("[2001:db8::1]", "2001:db8:0::1", True),
        ("[2001:db8::1]:6443", "[2001:db8::1]:6443", True),
        ("[2001:db8::1]:6443", "[2001:db8::1]:443", False),
        ("cluster.test", "cluster.test", True),
        ("API.cluster.test", "Cluster.TEST", True),
        ("api.cluster.test", ".cluster.test", True),
        ("api.cluster.test", "*.cluster.test", True),
        ("cluster.test", ".cluster.test", False),
        ("mycluster.test", "cluster.test", False),
        ("cluster.test:6443", "cluster.test:6443", True),
        ("cluster.test", "cluster.test:6443", False),
        ("cluster.test", "192.0.2.0/24", False),
        ("localhost", "", True),
        ("127.0.0.2:6443", "", True),
        ("[::1]", "", True),
    ],
)
def test_no_proxy_exempts_what_it_would_for_kubectl(host, no_proxy, direct):
    chosen = proxy_for(f"https://{host}", {"HTTPS_PROXY": PROXY, "NO_PROXY": no_proxy})
    assert chosen == (None if direct else PROXY)


@pytest.mark.parametrize(
    ("scheme", "environ", "expected"),
    [
        ("https", {"https_proxy": PROXY}, PROXY),
        ("https", {"HTTPS_PROXY": PROXY, "https_proxy": "http://127.0.0.1:1"}, PROXY),
        ("https", {"HTTPS_PROXY": "127.0.0.1:3128"}, PROXY),
        ("https", {"HTTPS_PROXY": PROXY, "no_proxy": "test"}, None),
        ("https", {"HTTP_PROXY": PROXY, "ALL_PROXY": PROXY}, None),
        ("http", {"HTTP_PROXY": PROXY}, PROXY),
        ("http", {"HTTPS_PROXY": PROXY}, None),
    ],
)
def test_server_scheme_picks_the_variable(scheme, environ, expected):
    assert proxy_for(f"{scheme}://cluster.test", environ) == expected
