import pytest

from tests.soak.rounds import INGREDIENTS, Soak
from tests.soak.stage import soak_cluster
from tests.soak.usage import Usage, assert_flat


def test_a_short_soak_ends_with_no_difference_from_the_apiserver(tmp_path):
    # The parents would cost another sidecar, and test_children_model.py takes their steps.
    ingredients = [each for each in INGREDIENTS if each != "parents"]
    with soak_cluster(tmp_path) as cluster:
        counts = Soak(cluster, tmp_path, seed=2, only=ingredients).run(rounds=1)
    for name in ("faults", "reads of own writes", "CRD edits", "deletions that shared a version"):
        assert counts[name] > 0, name
    for name in ("tenants that joined", "tenants that left", "merged resumes", "merged events out of order"):
        assert counts[name] > 0, name
    assert counts["verifications with the result match"] > 0


@pytest.mark.parametrize("leaking", Usage._fields)
def test_a_soak_fails_on_steady_growth_and_not_on_a_spike(leaking):
    level = Usage(memory=80, tasks=40, sockets=30)
    assert_flat([level] * 29 + [level._replace(**{leaking: 500})])
    with pytest.raises(AssertionError, match=f"{leaking} grew"):
        assert_flat([level._replace(**{leaking: 100 + number}) for number in range(30)])
