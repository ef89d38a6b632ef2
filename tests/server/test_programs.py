import pytest

from cachesvc import clock
from cachesvc.server.http.messages import RequestHeaders
from cachesvc.server.programs import Programs, program_of
from tests.support.parity import METADATA, METADATA_LIST
from tests.support.parts import read_of

EVERYWHERE, IN_A, IN_B = (
    "/apis/g/v1/things",
    "/apis/g/v1/namespaces/a/things",
    "/apis/g/v1/namespaces/b/things",
)


def has_copy(programs, path, accept="", program=b"mine", after=0):
    return programs.has_copy(program, read_of(path, accept=accept), clock.now() + after)


@pytest.mark.parametrize(
    ("watched", "read", "overlaps"),
    [
        (EVERYWHERE, f"{IN_A}/x", True),
        (IN_A, IN_A, True),
        (IN_A, EVERYWHERE, True),
        (IN_A, IN_A.replace("v1", "v2"), True),
        (IN_A, f"{IN_B}/x", False),
        (IN_A, IN_A.replace("/g/", "/h/"), False),
        (IN_A, IN_A.replace("things", "others"), False),
    ],
)
def test_watch_counts_for_its_resource_in_any_version_and_a_common_namespace(watched, read, overlaps):
    programs = Programs()
    with programs.watching(b"mine", read_of(f"{watched}?watch=1&labelSelector=a=b")):
        assert has_copy(programs, read) == overlaps
        assert not has_copy(programs, read, program=b"another")


def test_watch_of_metadata_counts_only_for_reads_of_metadata():
    programs = Programs()
    with programs.watching(b"mine", read_of(f"{IN_A}?watch=1", accept=METADATA)):
        assert has_copy(programs, IN_A, METADATA_LIST)
        assert not has_copy(programs, IN_A)
    with programs.watching(b"mine", read_of(f"{IN_B}?watch=1")):
        assert has_copy(programs, f"{IN_B}/x", METADATA)


def test_closed_watch_counts_for_gets_for_five_seconds_and_never_for_lists():
    programs, watch = Programs(), read_of(f"{IN_A}?watch=1")
    with programs.watching(b"mine", watch):
        with programs.watching(b"mine", watch):
            pass
        assert has_copy(programs, IN_A, after=60)
    assert [has_copy(programs, f"{IN_A}/x", after=after) for after in (0, 6)] == [True, False]
    assert not has_copy(programs, IN_A)


def test_watch_that_was_refused_as_invalid_counts_no_longer():
    programs = Programs()
    with programs.watching(b"mine", read_of(f"{IN_A}?watch=1"), was_invalid=lambda: True):
        assert has_copy(programs, f"{IN_A}/x")
    assert not has_copy(programs, f"{IN_A}/x")


@pytest.mark.parametrize(
    ("agent", "program"),
    [
        (
            b"kube-controller-manager/v1.34.3 (linux/amd64) kubernetes/abc/gc",
            b"kube-controller-manager/v1.34.3",
        ),
        (b"", b""),
        (b"curl-operator/v1", b"curl-operator/v1"),
        *((agent, None) for agent in (b"curl/8.1", b"Wget/1.21", b"Mozilla/5.0 (X11)")),
    ],
)
def test_program_is_the_first_word_of_the_user_agent(agent, program):
    assert program_of(RequestHeaders([(b"user-agent", agent)] if agent else [])) == program
