"""Loads an informer by a streaming list, or in pages where that does not work."""

import contextlib
import logging

from cachesvc import clock
from cachesvc.informers.informer import Informer
from cachesvc.informers.reflector.load import load_pages, load_streaming
from cachesvc.kube.objects import MalformedError, UnorderedVersionError
from cachesvc.upstream.errors import ApiError, SilenceError, UpstreamError
from cachesvc.upstream.listwatch import EventStream, ListWatch

log = logging.getLogger(__name__)

# To these the paged list would get the same answer, or be unwelcome.
_FINAL_CODES = (401, 403, 404, 405, 429)


class Loader:
    __slots__ = ("_ends_streaming_lists", "_informer", "_listwatch")

    def __init__(self, informer: Informer, listwatch: ListWatch) -> None:
        self._informer = informer
        self._listwatch = listwatch
        # What this apiserver has turned out to do.
        self._ends_streaming_lists = True

    async def load(self, connection: contextlib.AsyncExitStack, cluster_version: int) -> EventStream | None:
        """Returns the stream if the load came by one. It stays open in `connection`."""
        informer, began = self._informer, clock.now()
        try:
            stream = await connection.enter_async_context(self._listwatch.watch(None, 30))
            informer.warnings = stream.warnings
            # Even when it is of no use, opening it shows that watching is allowed.
            if self._ends_streaming_lists:
                informer.replace(*await load_streaming(informer, stream, cluster_version), began)
                return stream
        except (UpstreamError, MalformedError) as error:
            if _is_final(error):
                raise
            self._ends_streaming_lists = self._ends_streaming_lists and not isinstance(error, SilenceError)
            log.debug("%s falls back to a paged list: %s", informer.scope, error)
        await connection.aclose()
        began = clock.now()
        informer.replace(*await load_pages(informer, self._listwatch), began)
        return None


def _is_final(error: Exception) -> bool:
    if isinstance(error, ApiError):
        # A streaming list gets 504, with Retry-After, for as long as etcd cannot report its progress.
        return error.status.code in _FINAL_CODES or (bool(error.retry_after) and error.status.code != 504)
    return isinstance(error, UnorderedVersionError)
