"""Control requests, which tell a member that hangs from an apiserver or a machine that is slow for all."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from cachesvc import clock
from cachesvc.kube import MalformedError
from cachesvc.upstream.errors import UpstreamError, retry_after

# Before each round, so that a member that confirms promptly costs no request.
PAUSE = 0.03
_PAUSE_AFTER_FAILURE = 1.0
# The member through which one is sent may hang too, so after this long another is tried beside it.
_HEDGE_AFTER = 0.1
MOST_IN_A_ROUND = 4

Request = Callable[[], Awaitable[object]]


class Controls:
    """One view's rounds, which all its waiting reads share. A round ends with the first answer."""

    def __init__(self) -> None:
        self.answered = 0
        # The namespace that gave the last answer, and is asked first.
        self.last_answering: str | None = None
        self._round: asyncio.Task[None] | None = None
        self._not_before = 0.0

    @property
    def begun(self) -> int:
        """What `answered` will be before any round that begins from now on has ended."""
        return self.answered + (self._round is not None)

    def is_due(self, now: float) -> bool:
        return self._round is None and now >= self._not_before

    def begin(self, by_namespace: Mapping[str, Request]) -> None:
        self._round = asyncio.create_task(self._run(list(by_namespace.items())))

    async def _run(self, untried: list[tuple[str, Request]]) -> None:
        asking: set[asyncio.Task[str | Exception]] = set()
        pause = _PAUSE_AFTER_FAILURE
        try:
            while untried or asking:
                if untried:
                    asking.add(asyncio.create_task(_ask(*untried.pop(0))))
                done, asking = await asyncio.wait(
                    asking, timeout=_HEDGE_AFTER if untried else None, return_when=asyncio.FIRST_COMPLETED
                )
                for outcome in (each.result() for each in done):
                    if isinstance(outcome, str):
                        self.answered, self.last_answering, pause = self.answered + 1, outcome, PAUSE
                        return
                    pause = max(pause, retry_after(outcome))
        finally:
            self._round, self._not_before = None, clock.now() + pause
            for each in asking:
                each.cancel()


async def _ask(namespace: str, request: Request) -> str | Exception:
    try:
        await request()
    except (UpstreamError, MalformedError) as error:
        return error
    return namespace
