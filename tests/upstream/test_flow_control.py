"""Forwarded requests while the memory budget has no headroom."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest

from cachesvc.memory import BUDGET
from cachesvc.server.proxy.relay import ONE_OBJECT, Beginning
from cachesvc.upstream import flow_control
from cachesvc.upstream.client import Purpose, Request, Upstream
from cachesvc.upstream.errors import UnreachableError
from tests.support.scripted import OK, Scripted, on_uvloop

OPEN_ENDED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
LEASE = "/apis/coordination.k8s.io/v1/namespaces/a/leases/b"


@pytest.fixture(autouse=True)
def no_headroom(monkeypatch):
    monkeypatch.setattr(BUDGET, "has_headroom", lambda *_: False)


@contextlib.asynccontextmanager
async def forwarding(*answers):
    async with Scripted(*answers) as server, contextlib.AsyncExitStack() as stack:
        tls, unset = server.route.tls, ("proxy", "server_name", "authorization")
        credentials = SimpleNamespace(server=server.url, tls=tls, impersonation=[], **dict.fromkeys(unset))
        upstream = Upstream(SimpleNamespace(current=credentials))
        stack.push_async_callback(upstream.close)

        async def ask(target, agent="crowd"):
            """The response stays open until the returned stack is closed."""
            own = await stack.enter_async_context(contextlib.AsyncExitStack())
            request = Request(Purpose.FORWARD, target, [("user-agent", agent)])
            own.response = await own.enter_async_context(upstream.open(request))
            return own

        yield server, ask


@on_uvloop
async def test_crowds_of_watches_and_gets_hold_up_neither_each_other_nor_a_lease(monkeypatch):
    monkeypatch.setattr(flow_control, "WAIT_SECONDS", 0.05)
    async with forwarding(*[OPEN_ENDED] * 48, OK) as (server, ask):
        for target, assured in (("/api/v1/pods?watch=1", 16), ("/api/v1/pods", 32)):
            await asyncio.gather(*(ask(target) for _ in range(assured)))
            with pytest.raises(UnreachableError, match="raise maxMemory") as refusal:
                await ask(target)
            assert not refusal.value.maybe_sent
        assert (await (await ask(LEASE)).response.read(), len(server.heads)) == (b"ok", 49)


@on_uvloop
async def test_programs_take_turns_and_a_request_that_gives_up_loses_no_place():
    async with forwarding(*[OPEN_ENDED] * 36) as (server, ask):
        first = await asyncio.gather(*(ask("/api/v1/pods") for _ in range(32)))
        crowd = [asyncio.create_task(ask(f"/crowd/{number}")) for number in range(4)]
        other = asyncio.create_task(ask("/other", "other"))
        await asyncio.sleep(0)
        await first[0].aclose()
        crowd[0].cancel()  # Just as its turn has come.
        for each, following in zip(first[1:], (other, *crowd[1:]), strict=False):
            await following
            await each.aclose()
        asked = [head.split()[1] for head in server.heads[32:]]
        assert asked == [b"/other", b"/crowd/1", b"/crowd/2", b"/crowd/3"]


@pytest.mark.parametrize(("size", "is_whole"), [(900_000, True), (4_000_000, False)])
@on_uvloop
async def test_response_that_does_not_fit_is_passed_on_in_pieces(size, is_whole):
    async with forwarding(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (size, bytes(size))) as (
        _,
        ask,
    ):
        response = (await ask("/api/v1/namespaces/a/configmaps/b")).response
        beginning = await Beginning.of(response, ONE_OBJECT)
        assert beginning.is_whole == is_whole
        assert beginning.pieces[0] + await response.read() == bytes(size)
