import pytest
from hypothesis import given
from hypothesis import strategies as st

from cachesvc.informers.manager.sharing import Progress, delay_handovers, plan_sharing
from cachesvc.kube.scope import Scope
from tests.support.parts import PODS, selector

SELECTORS = st.builds(
    selector, st.sampled_from(["", "a", "b"]), st.sampled_from(["", "x", "x=1", "x,x=1", "y"])
)
SCOPES = st.lists(st.builds(Scope, st.just(PODS), SELECTORS, st.booleans()), unique=True, max_size=8)


@given(SCOPES, st.data())
def test_plan_serves_every_scope_and_watches_nothing_twice(scopes, data):
    refused = {scope for scope in scopes if data.draw(st.booleans())}
    plan = plan_sharing(scopes, refused)
    for scope in scopes:
        provider = plan[scope]
        assert provider.covers(scope)
        assert plan[provider] == provider
        assert provider == scope or provider not in refused
    watching = set(plan.values())
    assert not any(one.covers(other) for one in watching - refused for other in watching - {one})


def test_older_scope_wins_a_tie():
    one, other = Scope(PODS, selector(labels="x=1")), Scope(PODS, selector(labels="x,x=1"))
    assert set(plan_sharing([one, other], set()).values()) == {one}
    assert set(plan_sharing([other, one], set()).values()) == {other}


@pytest.mark.parametrize("still_wanted", [True, False])
def test_running_informer_gives_way_only_when_the_wider_one_has_reached_its_version(still_wanted):
    narrow, wide = Scope(PODS, selector("a")), Scope(PODS)
    plan = plan_sharing([narrow, wide] if still_wanted else [wide], set())
    stages = [Progress(), Progress(loaded=True, version=9), Progress(loaded=True, version=10)]
    watching = [set(delay_handovers(plan, {narrow: stages[2], wide: stage}).values()) for stage in stages]
    assert watching == [{narrow, wide}, {narrow, wide}, {wide}]
