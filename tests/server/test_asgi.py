import asyncio
import errno
import sys
import threading
from unittest.mock import AsyncMock, Mock

from cachesvc.server.admin.asgi import DeferredAsgi


async def answering(scope, receive, send):
    await send({"status": 200, "headers": []})


async def status_from(app):
    return (await app.handle(Mock(read_body=AsyncMock()))).code


def test_first_requests_share_one_build_while_the_loop_goes_on():
    builds, started, may_finish = [], threading.Event(), threading.Event()

    def build():
        started.set()
        builds.append(may_finish.wait(10))
        return answering

    async def ask():
        app = DeferredAsgi(build)
        answers = asyncio.gather(*(status_from(app) for _ in range(3)))
        await asyncio.to_thread(started.wait)
        may_finish.set()
        return await answers

    assert (asyncio.run(ask()), builds) == ([200] * 3, [True])


def test_build_that_lacked_a_descriptor_is_tried_again():
    failures = [OSError(errno.EMFILE, "Too many open files")]

    def build():
        if failures:
            raise failures.pop()
        return answering

    app, usual = DeferredAsgi(build), sys.getswitchinterval()
    assert [asyncio.run(status_from(app)) for _ in range(2)] == [503, 200]
    assert sys.getswitchinterval() == usual
