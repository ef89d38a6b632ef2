import itertools
from types import SimpleNamespace

from cachesvc.informers.merged.views import owned_first


def thing(uid, *owners):
    return SimpleNamespace(uid=uid, field=lambda _: owners)


def test_owned_objects_come_before_their_owners_in_any_order_of_the_config():
    groups = {
        "deployments": [thing("web", "an owner in no view")],
        "replicasets": [thing("unowned"), thing("web-1", "web")],
        "pods": [thing("web-1-a", "web-1"), thing("helper", "web-1-a")],
    }
    for order in itertools.permutations(groups.items()):
        assert owned_first(dict(order)) == ["pods", "replicasets", "deployments"]


def test_groups_that_own_each_other_or_nothing_are_all_placed_once():
    groups = {"a": [thing("1", "2")], "b": [thing("2", "1")], "empty": []}
    assert sorted(owned_first(groups)) == ["a", "b", "empty"]
