import pytest

from cachesvc.config.errors import ConfigError
from cachesvc.config.pod import HOST_IP, POD_IP, refuse_host_network, wants_plain_port


@pytest.mark.parametrize("address", ["10.0.0.1", "fd00::1", ""])
def test_pod_with_its_nodes_address_is_refused(address):
    """A node whose address is not yet known gives its hostNetwork pods none."""
    refuse_host_network({})
    refuse_host_network({POD_IP: "10.1.0.7", HOST_IP: address})
    with pytest.raises(ConfigError, match="remove hostNetwork"):
        refuse_host_network({POD_IP: address, HOST_IP: address})


@pytest.mark.parametrize(
    ("document", "wanted"),
    [
        ({}, False),
        ({"queues": []}, False),
        ({"queues": [{}]}, True),
        ({"listen": "127.0.0.1:1"}, True),
        ({"listen": "unix:/tmp/s", "queues": [{}]}, False),
    ],
)
def test_plain_port_is_wanted_for_a_tcp_listen_or_queues(document, wanted):
    assert wants_plain_port(document) == wanted
