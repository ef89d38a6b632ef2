import re

import pytest

from cachesvc.cli.status_report import advice_for
from cachesvc.kube import Reason

SUGGESTED = {"entries": ["{resource: v1/pods}"], "leftOut": []}


def advice(reason, watched=False, lag=0):
    miss = {"reason": reason, "group": "", "version": "v1", "resource": "pods", "watched": watched}
    return advice_for(miss, SUGGESTED, lag)


@pytest.mark.parametrize("reason", Reason)
def test_no_cure_trades_a_true_answer_for_a_hit(reason):
    assert not re.search("notFound|maxStaleness|plainReads|drop|remove", advice(reason))


@pytest.mark.parametrize("reason", ["live", "no-informer"])
def test_read_of_a_watching_program_is_told_the_key_and_its_risk(reason):
    assert re.search("plainReads: cached.*stale answer", advice(reason, watched=True))


def test_miss_for_max_age_is_put_down_to_lag_where_there_is_some():
    assert "40s late" in advice("too-stale", lag=40)
    assert "late" not in advice("too-stale")
