import pytest

from cachesvc.informers.informer import RewoundError
from cachesvc.informers.reflector.phases import BadEvent, Load, Resume, Verify, Watch, after_failure
from cachesvc.kube import Status
from cachesvc.kube.objects import MalformedError, UnorderedVersionError
from cachesvc.upstream.discovery import NotServedError
from cachesvc.upstream.errors import ApiError, UnreachableError

CUT, GARBLED = UnreachableError("cut"), MalformedError("garbled")


def answer(code):
    return ApiError(Status(code, "no"))


@pytest.mark.parametrize("phase", [Load(), Resume(), Resume(after_failure=True), Verify(), Watch()], ids=repr)
@pytest.mark.parametrize(
    "error",
    [*map(answer, (404, 405, 410)), NotServedError(), UnorderedVersionError(), RewoundError(), KeyError()],
    ids=repr,
)
def test_failure_that_makes_the_version_useless_leads_to_a_load(phase, error):
    assert after_failure(phase, error, 10) == Load()


@pytest.mark.parametrize("error", [CUT, GARBLED, *map(answer, (401, 403, 429, 500, 503))], ids=repr)
@pytest.mark.parametrize(
    ("phase", "following"),
    [
        (Load(), Load()),
        (Resume(), Resume(after_failure=True)),
        (Resume(after_failure=True), Verify()),
        (Verify(), Verify()),
    ],
    ids=repr,
)
def test_other_failures_keep_the_version_and_the_second_in_a_row_has_it_verified(phase, following, error):
    assert after_failure(phase, error, 10) == following


@pytest.mark.parametrize(
    ("earlier", "error", "following"),
    [
        (None, CUT, Resume(None, True)),
        (None, GARBLED, Resume(BadEvent(10, 1), True)),
        (None, answer(500), Resume(BadEvent(10, 1), True)),
        (BadEvent(10, 1), GARBLED, Resume(BadEvent(10, 2), True)),
        (BadEvent(10, 2), GARBLED, Load()),
        (BadEvent(10, 2), answer(500), Load()),
        (BadEvent(10, 2), CUT, Resume(BadEvent(10, 2), True)),
        (BadEvent(9, 2), GARBLED, Resume(BadEvent(10, 1), True)),
    ],
    ids=repr,
)
def test_watch_gives_way_to_a_load_at_the_third_bad_event_in_one_place(earlier, error, following):
    assert after_failure(Watch(earlier), error, 10) == following


def test_outage_between_two_replays_does_not_forget_the_bad_event():
    phase = Watch(BadEvent(10, 2))
    for _ in range(3):
        phase = after_failure(phase, CUT, 10)
    assert phase == Verify(BadEvent(10, 2))
