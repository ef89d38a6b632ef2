from hypothesis import given
from hypothesis import strategies as st

from cachesvc.informers.registry.sharing import Sharing
from cachesvc.kube.scope import Scope
from tests.support.parts import PODS, selector

SELECTORS = st.builds(
    selector,
    st.sampled_from(["", "a", "b"]),
    st.sampled_from(["", "x", "x=1", "x,x=1", "y", "x in (1,2)", "x!=2", "x=1,y"]),
)
SCOPES = st.lists(st.builds(Scope, st.just(PODS), SELECTORS, st.booleans()), unique=True, max_size=8)


def sharing_of(scopes, refused=()):
    sharing = Sharing()
    for scope in scopes:
        sharing.add(scope)
        sharing.note_refused(scope, scope in refused)
    return sharing


def plan_sharing(scopes, refused):
    return {scope: sharing_of(scopes, refused).provider_of(scope) for scope in scopes}


@given(SCOPES)
def test_removing_a_scope_changes_the_provider_only_of_those_that_it_marks(scopes):
    for gone in scopes:
        sharing = sharing_of(scopes)
        before = {scope: sharing.provider_of(scope) for scope in scopes if scope != gone}
        sharing.remove(gone)
        after = {scope: sharing.provider_of(scope) for scope in before}
        assert after == plan_sharing(list(before), ())
        assert {scope for scope in before if before[scope] != after[scope]} <= sharing.may_be_covered_by(gone)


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
