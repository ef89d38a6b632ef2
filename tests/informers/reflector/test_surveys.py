from dataclasses import replace

import pytest

from cachesvc.informers.reflector.surveys import LIFETIME, Surveys
from cachesvc.kube import Scope
from tests.support.parts import PODS, selector, synced_informer

_BEGAN, _ENDED, _VERSION = 100, 103, 20


@pytest.fixture
def pair():
    return [synced_informer(Scope(PODS, selector(namespace)), version=10) for namespace in "ab"]


def vouched(sibling, informer, version=_VERSION, ended_at=_BEGAN, since=0):
    (surveys := Surveys()).note(sibling, _BEGAN, _ENDED, version)
    return surveys.vouch_for(informer, ended_at, _ENDED + since)


def test_a_siblings_survey_serves_only_the_watches_that_ended_about_then(pair):
    assert vouched(*pair, ended_at=_BEGAN - 60) == vouched(*pair, ended_at=_BEGAN + LIFETIME / 2) == _VERSION
    assert vouched(*pair, ended_at=_BEGAN + LIFETIME) is None
    assert vouched(pair[0], pair[0]) is None


def test_a_survey_does_not_outlast_a_long_wait_to_connect(pair):
    assert (vouched(*pair, since=LIFETIME / 2), vouched(*pair, since=LIFETIME)) == (_VERSION, None)


def test_a_cluster_that_may_have_gone_back_is_asked_again(pair):
    assert vouched(*pair, version=9) is None


@pytest.mark.parametrize("change", [{"server_version": "v9.0.0"}, {"namespaced": False}])
def test_an_upgrade_or_a_redefinition_that_a_sibling_found_is_looked_at_again(pair, change):
    pair[0].schema = replace(pair[0].schema, **change)
    assert vouched(*pair) is None


def test_a_selectable_field_that_the_sibling_did_not_confirm_is_asked_about(pair):
    pair[1].learn_field("spec.color", selectable=True)
    assert (vouched(*pair), vouched(*reversed(pair))) == (None, _VERSION)
