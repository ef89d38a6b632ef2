"""The listener's limits on what clients make it hold, around a handler that needs no cluster."""

import asyncio
import json

import pytest

from cachesvc.memory import BUDGET, Budget
from cachesvc.server.http import backpressure, holding, request
from cachesvc.server.http.holding import BACKLOGS, BODIES, RESPONSES
from cachesvc.server.http.messages import Reply
from tests.support.by_hand import head
from tests.support.listening import Listening, response, until

KIB, MIB = 1 << 10, 1 << 20


class Stage(Listening):
    """`/held` answers once `go` is set, `/N` with N bytes, and `/pinning/N` endlessly while pinning N."""

    def __init__(self):
        super().__init__(self._answer)
        self.go = asyncio.Event()
        self.bodies_read = self.most_held = 0

    async def _answer(self, request):
        body, last = b"", request.path.rpartition("/")[2]
        if request.method == "POST":
            body, request.outlives_client = await request.read_body(4 * MIB), True
            self.bodies_read, self.most_held = self.bodies_read + 1, max(self.most_held, BODIES.bytes)
        if last == "held":
            await self.go.wait()
        if request.path.startswith("/pinning/"):
            request.connection.pins = lambda: int(last)
            request.start(200, [])
            while True:
                request.write(b"x" * 128 * KIB)
                await request.connection.drain()
                await asyncio.sleep(0)
        return Reply(200, b"", (b"x" * int(last) if last.isdigit() else b"%d" % len(body),))


@pytest.fixture
def run():
    stage = Stage()
    return lambda test: stage.run(test, then=stage.go.set)


@pytest.fixture
def leave_room(monkeypatch):
    """Sets a budget whose stores leave this much."""

    def leave(room):
        monkeypatch.setattr(BUDGET, "limit", 256 * MIB)
        monkeypatch.setattr(BUDGET, "_buffers", set())
        monkeypatch.setattr(Budget, "_fit_stores", lambda *_: room)

    return leave


async def refusal(reader):
    code, headers, body = await response(reader)
    assert (json.loads(body)["kind"], json.loads(body)["code"]) == ("Status", code)
    assert ("retry-after" in headers) == (code == 429)
    return code


def post(size, path="/", sent=None):
    return head("POST", path, {"Content-Length": size}) + b" " * (size if sent is None else sent)


def chunked_post(size):
    return head("POST", "/", {"Transfer-Encoding": "chunked"}) + b"%x\r\n%b\r\n0\r\n\r\n" % (
        size,
        b" " * size,
    )


@pytest.mark.parametrize("room", [None, 39 * MIB], ids=["no-budget", "budget"])
def test_burst_of_writes_takes_turns_and_none_is_refused(run, leave_room, room):
    if room:
        leave_room(room)
    sizes = [MIB] * 50 + [4 * MIB] * 4 + [30 * KIB] * 100

    async def test(stage):
        requests = [*map(post, sizes), *map(chunked_post, sizes[::10])]
        readers = await asyncio.gather(*map(stage.send, requests))
        answers = await asyncio.gather(*map(response, readers))
        assert [(code, body) for code, _, body in answers] == [(200, b"%d" % n) for n in sizes + sizes[::10]]
        assert stage.most_held < sum(sizes)

    run(test)


def test_stalled_uploads_hold_up_no_ordinary_write_and_a_large_one_only_until_their_timeout(run, monkeypatch):
    async def test(stage):
        stalled = [await stage.send(post(4 * MIB, sent=MIB)) for _ in range(3)]
        await until(lambda: len(BODIES.holds) == 3)
        monkeypatch.setattr(request, "BODY_SECONDS", 0.2)
        last = await stage.send(post(4 * MIB, sent=MIB))
        await until(lambda: len(BODIES.holds) == 4)
        monkeypatch.undo()
        large = await stage.send(post(MIB))
        assert (await refusal(last), (await response(large))[0]) == (408, 200)
        stalled.append(await stage.send(post(4 * MIB, sent=MIB)))
        await until(lambda: BODIES.bytes == 3 * 16 * MIB)
        assert (await response(await stage.send(post(30 * KIB))))[0] == 200

    run(test)


def test_body_that_stalls_gets_408(run, monkeypatch):
    monkeypatch.setattr(request, "BODY_SECONDS", 0.05)

    async def test(stage):
        for size in (100, MIB):
            assert await refusal(await stage.send(post(size, sent=50))) == 408

    run(test)


def test_body_that_never_gets_its_turn_gets_429_and_those_sent_on_are_left_alone(run, monkeypatch):
    async def test(stage):
        in_flight = [await stage.send(post(4 * MIB, "/held")) for _ in range(4)]
        await until(lambda: len(BODIES.holds) == 4)
        monkeypatch.setattr(holding, "WAIT_SECONDS", 0.3)
        assert await refusal(await stage.send(post(MIB))) == 429
        stage.go.set()
        assert [(await response(each))[0] for each in in_flight] == [200] * 4

    run(test)


def test_body_that_the_budget_cannot_fit_gets_429_and_a_small_one_still_passes(run, leave_room):
    leave_room(0)

    async def test(stage):
        assert await refusal(await stage.send(post(MIB))) == 429
        assert await refusal(await stage.send(chunked_post(MIB))) == 429
        assert (await response(await stage.send(post(20 * KIB))))[0] == 200

    run(test)


def padded(path="/"):
    return head("GET", path, {"Padding": "a" * 60 * KIB})


@pytest.mark.parametrize("request_", [padded(), post(60 * KIB)], ids=["heads", "bodies"])
def test_pipeline_is_limited_in_bytes(run, request_):
    async def test(stage):
        within = await stage.send(padded("/held") + request_ * 100)
        assert await refusal(await stage.send(padded("/held") + request_ * 200)) == 429
        stage.go.set()
        assert {(await response(within))[0] for _ in range(101)} == {200}

    run(test)


def test_largest_pipeline_gives_way_to_the_overall_cap(run, monkeypatch):
    monkeypatch.setattr(BACKLOGS, "cap", 4 * MIB)

    async def test(stage):
        large = await stage.send(padded("/held") + padded() * 50)
        await until(lambda: BACKLOGS.bytes > 50 * 60 * KIB)
        small = await stage.send(padded("/held") + padded() * 20)
        assert await refusal(large) == 429
        stage.go.set()
        assert {(await response(small))[0] for _ in range(21)} == {200}

    run(test)


def test_write_under_way_gets_its_own_answer_though_the_pipeline_behind_it_is_refused(run):
    async def test(stage):
        reader = await stage.send(post(10, "/held"))
        await until(lambda: stage.bodies_read)
        stage.clients[0].write(padded() * 200)
        await until(lambda: not any(each.is_writable() for each in stage.connections.open))
        stage.go.set()
        code, headers, body = await response(reader)
        assert (code, headers["connection"], body) == (200, "close", b"10")

    run(test)


def test_body_that_has_been_read_is_no_longer_a_backlog(run):
    async def test(stage):
        reader = await stage.send(post(30 * KIB, "/held"))
        await until(lambda: stage.bodies_read)
        assert (BACKLOGS.bytes, BODIES.bytes) == (0, 3 * 30 * KIB)
        stage.go.set()
        assert (await response(reader))[0] == 200

    run(test)


@pytest.mark.parametrize("stalled", [padded("/held") + padded(), padded()[:-2]], ids=["pipeline", "head"])
def test_requests_that_make_no_progress_get_408(run, monkeypatch, stalled):
    monkeypatch.setattr(holding, "BACKLOG_SECONDS", 0.05)

    async def test(stage):
        assert await refusal(await stage.send(stalled)) == 408

    run(test)


async def is_cut(reader, size):
    try:
        await reader.readexactly(size)
    except (ConnectionError, asyncio.IncompleteReadError):
        return True
    return False


def test_largest_unread_response_gives_way_to_the_budget(run, leave_room):
    leave_room(40 * MIB)

    async def test(stage):
        large = await stage.send(head("GET", f"/{30 * MIB}"))
        await until(lambda: RESPONSES.bytes)
        small = await stage.send(head("GET", f"/{20 * MIB}"))
        await until(lambda: RESPONSES.bytes // MIB == 20)
        assert (await is_cut(large, 30 * MIB), await is_cut(small, 20 * MIB)) == (True, False)

    run(test)


def test_stalled_response_is_charged_for_the_objects_that_it_pins(run, leave_room, monkeypatch):
    leave_room(40 * MIB)
    monkeypatch.setattr(backpressure, "_MEASURE_SECONDS", 0.02)

    async def test(stage):
        fitting = await stage.send(head("GET", f"/pinning/{30 * MIB}"))
        await until(lambda: RESPONSES.bytes > 30 * MIB)
        await stage.send(head("GET", f"/pinning/{50 * MIB}"))
        await until(lambda: len(RESPONSES.holds) == 2)
        await until(lambda: len(RESPONSES.holds) == 1)
        assert not await is_cut(fitting, 20 * MIB)

    run(test)


def test_heads_being_answered_count_and_large_ones_leave_room_for_the_rest(run, monkeypatch):
    monkeypatch.setattr(BUDGET, "has_headroom", lambda *_: False)
    large = head("GET", "/held", {f"X{number}": "" for number in range(2000)})

    async def test(stage):
        for _ in range(2):
            stage.go.clear()
            first = await stage.send(large)
            await until(lambda: stage.connections.tasks)
            assert await refusal(await stage.send(large)) == 429
            assert (await response(await stage.send(head("GET", "/1"))))[0] == 200
            stage.go.set()
            assert (await response(first))[0] == 200
            await until(lambda: not stage.connections.tasks)

    run(test)
