import json

import pytest

from cachesvc.cli.advice import advice_for, lease_warning
from cachesvc.config.load import ConfigSource


@pytest.mark.parametrize(
    ("config", "warns"),
    [
        ({"resources": ["coordination.k8s.io/v1/leases"]}, True),
        ({"resources": ["Lease"]}, True),
        ({"queues": [{"name": "q", "for": "leases.coordination"}]}, True),
        ({"onDemand": ["leases.coordination.k8s.io"]}, True),
        ({"onDemand": ["*"], "resources": ["example.com/v1/leases", "pods"]}, False),
    ],
)
def test_caching_leases_draws_a_warning_however_it_is_spelt(config, warns):
    assert bool(lease_warning(ConfigSource().parse(json.dumps(config).encode()))) == warns


@pytest.mark.parametrize("keys", ["", ", notFound: trust"])
def test_cure_that_trusts_404s_says_for_whom(keys):
    miss = {"reason": "no-informer", "group": "", "version": "v1", "resource": "pods"}
    suggested = {"entries": [f"{{resource: v1/pods{keys}}}"], "leftOut": []}
    assert ("for Helm alone" in advice_for(miss, suggested, lag=0)) == bool(keys)


def test_miss_for_max_age_is_put_down_to_lag_where_there_is_some():
    assert "40s late" in advice_for({"reason": "too-stale"}, None, lag=40)
    assert "late" not in advice_for({"reason": "too-stale"}, None, lag=0)
