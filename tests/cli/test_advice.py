import pytest

from cachesvc.cli.advice import advice_for


@pytest.mark.parametrize("keys", ["", ", notFound: trust"])
def test_cure_that_trusts_404s_says_for_whom(keys):
    miss = {"reason": "no-informer", "group": "", "version": "v1", "resource": "pods"}
    suggested = {"entries": [f"{{resource: v1/pods{keys}}}"], "leftOut": []}
    assert ("for Helm alone" in advice_for(miss, suggested, lag=0)) == bool(keys)


def test_miss_for_max_age_is_put_down_to_lag_where_there_is_some():
    assert "40s late" in advice_for({"reason": "too-stale"}, None, lag=40)
    assert "late" not in advice_for({"reason": "too-stale"}, None, lag=0)
