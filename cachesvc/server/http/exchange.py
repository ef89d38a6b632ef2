"""One request from a client, and the means to answer it."""

import asyncio
import traceback
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Protocol

from msgspec import Struct
from starlette.types import Receive, Scope, Send

from cachesvc import clock
from cachesvc.kube import Status
from cachesvc.kube.encoding import indented
from cachesvc.kube.query import Query, parse_query
from cachesvc.server.http import prefixes
from cachesvc.server.http.bodies import DisconnectedError as DisconnectedError
from cachesvc.server.http.bodies import TooLargeError as TooLargeError
from cachesvc.server.http.bodies import read_body as read_body
from cachesvc.server.http.outbox import Outbox

Headers = list[tuple[bytes, bytes]]
# A body that has not been joined, so that it is copied once at most.
Pieces = Sequence[bytes | memoryview]

# The apiserver marks every answer so, which keeps Secrets out of a shared HTTP cache.
PRIVATE = (b"cache-control", b"no-cache, private")
JSON_HEADERS = ((b"content-type", b"application/json"), PRIVATE)
REFUSED = (b"cache-status", b"cachesvc; detail=refused")
BODILESS = (204, 304)
# The key under which the listener puts the `Connection` in an ASGI scope.
CONNECTION = "cachesvc.connection"
# Likewise for the `Pipe` of a request that would open a tunnel.
PIPE = "cachesvc.pipe"
# Likewise for work that the shortcut began, and could not finish at once.
BEGUN = "cachesvc.begun"

_HUMAN_AGENTS = (b"curl", b"Wget", b"Mozilla")


class Reply(Struct):
    """A whole response, with its headers as lines. Its length is added as it is sent."""

    code: int
    fields: bytes
    pieces: Pieces


def fields_of(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    return b"\r\n".join([*map(b": ".join, headers), b""])


def json_body(compact: bytes, pretty: bool) -> bytes:
    return indented(compact) if pretty else compact + b"\n"


class Connection(Protocol):
    """What ASGI has no way to do. `direct.py` and `websocket.py` implement it."""

    # For the memory budget, should the client stop reading: the size of the latest write,
    # and what else the response under way keeps alive.
    last_write: int
    pins: Callable[[], int] | None

    async def drain(self) -> None:
        """Waits until the client has taken what was written. Make the next piece only then."""

    def is_writable(self) -> bool:
        """The client is surely still there, and has taken all that was written."""

    def try_write_chunk(self, chunk: bytes, outbox: Outbox) -> bool:
        """Sends more of a started response by `outbox`, if that needs no wait for the client."""

    def try_write_pieces(self, pieces: Pieces) -> bool:
        """Likewise for a large chunk, but at once."""

    def abort(self) -> None:
        """Closes at once, dropping what is unsent."""

    async def cut(self) -> None:
        """Shows the client that the response is not whole."""

    def take_small_body(self) -> bytes | None:
        """The request's body, if all of it has come and it is too small to need a place in the budget."""

    def try_respond(self, reply: Reply) -> bool:
        """Sends a whole response in one write, if it can. The headers must be valid."""


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.connection: Connection = scope[CONNECTION]
        self.receive = receive
        self.send = send
        self.arrived = clock.now()
        self.method: str = scope.get("method", "GET")
        self.is_websocket: bool = scope["type"] == "websocket"
        self.is_tls = scope["scheme"] in ("https", "wss")
        self.headers = by_name(scope["headers"])
        self.path: str = scope["path"]
        self.raw_path = prefixes.without_live(scope["raw_path"])
        self.live: bool = self.raw_path != scope["raw_path"]
        if self.live:
            self.path = self.path.removeprefix(prefixes.LIVE.decode()) or "/"
        self.raw_query: bytes = scope["query_string"]
        self.query: Query = parse_query(self.raw_query)
        # It bears an Authorization that is not the sidecar's own.
        self.as_caller = False
        self._listening = False

    @property
    def wants_pretty(self) -> bool:
        return self.query.is_pretty_for(is_human(self.headers))

    async def body(self, limit: int) -> bytes:
        """Raises as `read_body` does."""
        if (body := self.connection.take_small_body()) is None:
            return await read_body(self.receive, self.headers.get(b"content-length"), limit)
        if len(body) > limit:
            raise TooLargeError
        return body

    async def respond(self, code: int, headers: Headers, body: bytes) -> None:
        if not self.connection.try_respond(Reply(code, fields_of(headers), (body,))):
            await self._respond_by_asgi(code, headers, body)

    async def reply(self, reply: Reply) -> None:
        if not self.connection.try_respond(reply):
            headers = [line.partition(b": ")[::2] for line in reply.fields.splitlines()]
            await self._respond_by_asgi(reply.code, headers, b"".join(reply.pieces))

    async def _respond_by_asgi(self, code: int, headers: Headers, body: bytes) -> None:
        if code not in BODILESS:
            headers = [*headers, (b"content-length", b"%d" % len(body))]
        self.connection.last_write = len(body)
        kind = "websocket.http" if self.is_websocket else "http"
        await self.send({"type": f"{kind}.response.start", "status": code, "headers": headers})
        await self.send({"type": f"{kind}.response.body", "body": body})

    async def respond_json(self, code: int, headers: Headers, body: bytes) -> None:
        await self.respond(code, [*JSON_HEADERS, *headers], json_body(body, self.wants_pretty))

    async def refuse(self, status: Status, headers: Iterable[tuple[bytes, bytes]]) -> None:
        retry = [(b"retry-after", b"%d" % status.retry_after)] if status.retry_after else []
        await self.respond_json(status.code, [*headers, *retry], status.encode())

    async def start(self, code: int, headers: Headers) -> None:
        await self.send({"type": "http.response.start", "status": code, "headers": headers})

    async def write(self, chunk: bytes, last: bool = False) -> None:
        self.connection.last_write = len(chunk)
        await self.send({"type": "http.response.body", "body": chunk, "more_body": not last})

    async def write_pieces(self, pieces: Pieces) -> None:
        """For a started response that states no length. They must not all be empty."""
        if not self.connection.try_write_pieces(pieces):
            await self.write(b"".join(pieces))

    async def while_connected(self, work: Coroutine[None, None, None]) -> None:
        """Cancels `work` if the client goes away: `send` alone would never tell."""

        async def disconnection() -> None:
            while not (await self.receive())["type"].endswith(".disconnect"):
                pass

        if self._listening:
            await work
            return
        self._listening = True
        working, listening = asyncio.create_task(work), asyncio.create_task(disconnection())
        listening.add_done_callback(working.cancel)
        try:
            await working
        except asyncio.CancelledError:
            if not listening.done():
                raise
        except DisconnectedError as error:
            # The task keeps this error, whose frames keep the task. That cycle would hold what was unsent.
            traceback.clear_frames(error.__traceback__)
            del working
            raise
        finally:
            listening.cancel()


def is_human(headers: Mapping[bytes, bytes]) -> bool:
    """The apiserver indents its answers for these."""
    return headers.get(b"user-agent", b"").startswith(_HUMAN_AGENTS)


def by_name(headers: Headers) -> dict[bytes, bytes]:
    """The values of a repeated header are joined."""
    if len(single := dict(headers)) == len(headers):
        return single
    values: dict[bytes, list[bytes]] = {}
    for name, value in headers:
        values.setdefault(name, []).append(value)
    return {name: b", ".join(each) for name, each in values.items()}
