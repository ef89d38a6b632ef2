import pytest

from tests.soak.rounds import Soak
from tests.soak.usage import Usage, assert_flat


def test_a_short_soak_ends_with_no_difference_from_the_apiserver(cluster, tmp_path):
    soak = Soak(cluster, tmp_path, seed=1, may_restart=False)
    soak.run(rounds=2)
    assert soak.counts["faults"] > 0
    assert soak.counts["reads of own writes"] > 0


@pytest.mark.parametrize("leaking", Usage._fields)
def test_a_soak_fails_on_steady_growth_and_not_on_a_spike(leaking):
    level = Usage(memory=80, tasks=40, sockets=30)
    assert_flat([level] * 29 + [level._replace(**{leaking: 500})])
    with pytest.raises(AssertionError, match=f"{leaking} grew"):
        assert_flat([level._replace(**{leaking: 100 + number}) for number in range(30)])
