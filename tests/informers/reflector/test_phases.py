import pytest

from cachesvc.informers.informer import RewoundError
from cachesvc.informers.reflector.phases import Phase, Retry
from cachesvc.kube import Status
from cachesvc.kube.objects import MalformedError, UnorderedVersionError
from cachesvc.upstream.discovery import NotServedError
from cachesvc.upstream.errors import ApiError, UnreachableError

CUT, GARBLED = UnreachableError("cut"), MalformedError("garbled")


def answer(code):
    return ApiError(Status(code, "no"))


@pytest.mark.parametrize("phase", list(Phase))
@pytest.mark.parametrize(
    "error",
    [*map(answer, (404, 405, 410)), NotServedError(), UnorderedVersionError(), RewoundError(), KeyError()],
    ids=repr,
)
def test_failure_that_makes_the_version_useless_leads_to_a_load(phase, error):
    assert Retry().next_phase(phase, error, 10) is Phase.LOAD


@pytest.mark.parametrize("error", [CUT, GARBLED, *map(answer, (401, 403, 429, 500, 503))], ids=repr)
@pytest.mark.parametrize(
    ("phase", "following"),
    [
        (Phase.LOAD, Phase.LOAD),
        (Phase.WATCH, Phase.RECONNECT),
        (Phase.RESUME, Phase.RECONNECT),
        (Phase.RECONNECT, Phase.VERIFY),
        (Phase.VERIFY, Phase.VERIFY),
    ],
)
def test_other_failures_keep_the_version_and_the_second_in_a_row_has_it_verified(phase, following, error):
    assert Retry().next_phase(phase, error, 10) is following


@pytest.mark.parametrize(
    ("failures", "loads_at"),
    [
        ([(GARBLED, 10)] * 6, [2, 5]),
        ([(answer(500), 10), (GARBLED, 10), (answer(500), 10)], [2]),
        ([(GARBLED, 10), (GARBLED, 10), (CUT, 10), (GARBLED, 10)], [3]),
        ([(GARBLED, 9), (GARBLED, 9), *[(GARBLED, 10)] * 3], [4]),
        ([(CUT, 10)] * 3, []),
    ],
)
def test_watch_gives_way_to_a_load_at_the_third_bad_event_in_one_place(failures, loads_at):
    retry = Retry()
    phases = [retry.next_phase(Phase.WATCH, *each) for each in failures]
    assert [place for place, phase in enumerate(phases) if phase is Phase.LOAD] == loads_at


def test_outage_between_two_replays_does_not_forget_the_bad_event():
    retry = Retry()
    for _ in range(2):
        phase = retry.next_phase(Phase.WATCH, GARBLED, 10)
    for _ in range(3):
        phase = retry.next_phase(phase, CUT, 10)
    retry.reset()
    assert (phase, retry.next_phase(Phase.WATCH, GARBLED, 10)) == (Phase.VERIFY, Phase.LOAD)
