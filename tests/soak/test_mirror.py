"""The mirror judges every watcher, so it must take the repeats that are promised and no others."""

import pytest

from tests.support.mirror import Mirror, by_name, differences


def widget(name, version, size="small"):
    return {"metadata": {"name": name, "uid": name, "resourceVersion": str(version)}, "spec": {"size": size}}


def replay(*events, may_repeat=()):
    mirror = Mirror({"metadata": {"resourceVersion": "10"}, "items": [widget("a", 5)]}, may_repeat)
    for kind, obj in events:
        mirror.apply({"type": kind, "object": obj})
    return mirror


def test_a_new_body_at_its_old_version_takes_back_the_version_to_resume_from():
    mirror = replay(("MODIFIED", widget("a", 5, "large")))
    assert (mirror.objects["a"]["spec"], mirror.version) == ({"size": "large"}, 5)


@pytest.mark.parametrize("event", [("MODIFIED", widget("a", 5)), ("DELETED", widget("gone", 10))])
def test_a_repeat_is_taken_only_where_it_is_allowed_and_before_any_newer_event(event):
    may_repeat = (event[0],)
    assert replay(event, may_repeat=may_repeat).objects == by_name([widget("a", 5)])
    with pytest.raises(AssertionError):
        replay(event)
    with pytest.raises(AssertionError, match="came after 11"):
        replay(("ADDED", widget("b", 11)), event, may_repeat=may_repeat)


@pytest.mark.parametrize(
    ("event", "complaint"),
    [
        (("MODIFIED", widget("a", 4, "large")), "came after 10"),
        (("ADDED", widget("b", 7)), "came after 10"),
        (("ADDED", widget("b", 10)), "came twice"),
        (("DELETED", widget("gone", 11)), "was absent"),
    ],
)
def test_a_refreshed_body_excuses_no_other_event(event, complaint):
    with pytest.raises(AssertionError, match=complaint):
        replay(("MODIFIED", widget("a", 5, "large")), event, may_repeat=("MODIFIED", "DELETED"))


def test_after_a_forwarded_watch_a_refresh_may_bring_the_body_that_it_has():
    mirror = replay(may_repeat=("MODIFIED",))
    mirror.resume(forwarded=True)
    mirror.apply({"type": "ADDED", "object": widget("b", 11)})
    mirror.apply({"type": "MODIFIED", "object": widget("a", 5)})
    assert (mirror.version, mirror.highest) == (5, 11)


def test_beside_another_informer_a_refresh_may_bring_the_body_that_it_has_but_no_older_one():
    mirror = replay(("ADDED", widget("b", 11)), may_repeat=("MODIFIED",))
    mirror.saw_overlap = True
    mirror.apply({"type": "MODIFIED", "object": widget("a", 5)})
    assert (mirror.version, mirror.highest) == (5, 11)
    with pytest.raises(AssertionError, match="came after 11"):
        mirror.apply({"type": "MODIFIED", "object": widget("a", 4)})


def test_a_difference_at_one_version_names_the_field():
    found, expected = by_name([widget("a", 5)]), by_name([widget("a", 5, "large")])
    assert differences(found, expected) == ["a at version 5 has .spec.size = 'small' for 'large'"]
