"""A short-lived connection to the cluster, for the commands that are not `serve`."""

import contextlib
import os
from argparse import Namespace
from collections.abc import AsyncIterator

from cachesvc.upstream.client import Upstream
from cachesvc.upstream.keyring import Keyring


@contextlib.asynccontextmanager
async def connect(args: Namespace) -> AsyncIterator[Upstream]:
    upstream = Upstream(Keyring(args.kubeconfig, args.context, os.environ))
    try:
        yield upstream
    finally:
        await upstream.close()
