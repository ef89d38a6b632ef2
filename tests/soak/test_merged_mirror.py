"""It judges every client of a merged view, so it must take what is promised and nothing else."""

import pytest

from tests.soak.merged_mirror import MergedMirror, by_key


def secret(namespace, version):
    return {"metadata": {"namespace": namespace, "name": "a", "resourceVersion": str(version)}}


def replay(namespace, *steps):
    mirror = MergedMirror(may_have_left=lambda name: name == "rejoins")
    for kind, version in (("LIST", 5), *steps):
        if kind == "LIST":
            mirror.replace([secret(namespace, version)] if version else [])
        else:
            mirror.apply(kind, secret(namespace, version))
    return mirror.objects


def test_a_state_may_be_told_again():
    steps = ("MODIFIED", 5), ("DELETED", 7), ("DELETED", 7), ("ADDED", 8), ("LIST", 8)
    assert replay("stays", *steps) == by_key([secret("stays", 8)])


@pytest.mark.parametrize("namespace", ["stays", "rejoins"])
@pytest.mark.parametrize("kind", ["MODIFIED", "DELETED", "LIST"])
def test_no_object_may_go_back(namespace, kind):
    with pytest.raises(AssertionError, match="went back from 5 to 4"):
        replay(namespace, (kind, 4))


@pytest.mark.parametrize("going", [("DELETED", 9), ("LIST", None)])
def test_an_object_returns_unchanged_only_with_its_namespace(going):
    assert replay("rejoins", going, ("ADDED", 5)) == by_key([secret("rejoins", 5)])
    with pytest.raises(AssertionError, match="came back at 5"):
        replay("stays", going, ("ADDED", 5))
