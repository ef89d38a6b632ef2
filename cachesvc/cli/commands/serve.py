"""`cachesvc serve`: the only wiring, with signals and shutdown."""

import asyncio
import logging
import os
import signal
import sys
from argparse import Namespace
from pathlib import Path

import uvloop
from starlette.types import ASGIApp

from cachesvc.cli import last_good, runtime, tokenless
from cachesvc.cli.endpoints import Endpoints
from cachesvc.cli.options import config_source, credentials_of
from cachesvc.cli.reloading import Reloader
from cachesvc.config.errors import ConfigError
from cachesvc.config.load import ConfigSource
from cachesvc.config.pod import is_injected
from cachesvc.config.schema import Config
from cachesvc.informers.cache import Cache
from cachesvc.queues.queues import Queues
from cachesvc.server.admin.asgi import DeferredAsgi
from cachesvc.server.admin.probes import Probes
from cachesvc.server.app import App
from cachesvc.server.stats import ReadStats
from cachesvc.upstream.auth.kubeconfig import NoTokenError
from cachesvc.upstream.auth.rotation import RotatingCredentials
from cachesvc.upstream.client import Upstream

log = logging.getLogger(__name__)

# Leaves room within the 5 s that shutdown is promised to take.
_DRAIN_SECONDS = 3.5


def run(args: Namespace) -> int:
    runtime.start_log(args.log_level, args.log_format, args.access_log)
    source = config_source(args)
    content = source.read()
    config = last_good.load(source, content) if is_injected(os.environ) else source.parse(content)
    if source.path is None and not config.resources and not config.on_demand:
        log.warning("nothing is cached yet: pass --resource or --config, or add informers by the admin API")
    try:
        credentials = credentials_of(args)
    except NoTokenError as missing:
        if not is_injected(os.environ):
            raise
        endpoints = Endpoints(config, None)
        serving = tokenless.stand_by(endpoints, missing.path)
    else:
        endpoints = Endpoints(config, credentials, args.port_of_cluster)
        serving = _serve(source, content, config, credentials, endpoints)
    if args.url_file:
        Path(args.url_file).write_text(f"{endpoints.url}\n")
    runtime.tune()
    loop = uvloop.new_event_loop()
    exit_status = loop.run_until_complete(serving)
    endpoints.remove_socket_files()
    sys.stderr.flush()
    # A normal exit would free every object, and wait for threads that an exec plugin or DNS may hold.
    os._exit(exit_status)


async def _serve(
    source: ConfigSource,
    content: bytes,
    config: Config,
    credentials: RotatingCredentials,
    endpoints: Endpoints,
) -> int:
    upstream = Upstream(credentials)
    cache = Cache(upstream, config, last_good.report if is_injected(os.environ) else None)
    stats = ReadStats()
    queues = Queues(cache, upstream)

    def switch(config: Config) -> None:
        queues.configure(config)
        if is_injected(os.environ):
            last_good.keep(config)

    reloader = Reloader(source, content, cache, switch)
    probes = Probes(cache, stats)
    admin_api = DeferredAsgi(lambda: _admin_api(cache, stats, upstream, queues))
    app = App(cache, upstream, stats, queues, probes.handle, admin_api.handle)
    listeners = endpoints.listeners(app.handle, probes.handle)

    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    loop.add_signal_handler(signal.SIGINT, stop.set)
    loop.add_signal_handler(signal.SIGHUP, reloader.ask)

    chores = (
        *cache.background_tasks(),
        queues.run(),
        credentials.follow(),
        reloader.run(),
        *endpoints.chores(),
    )
    background = list(map(asyncio.create_task, chores))
    serving = [asyncio.create_task(listener.serve(sock)) for listener, sock in listeners.items()]
    endpoints.announce()

    for task in (*background, *serving):
        task.add_done_callback(lambda done: stop.set() if done.exception() else None)
    await stop.wait()
    failure = next(filter(None, (task.exception() for task in (*background, *serving) if task.done())), None)
    if isinstance(failure, ConfigError):
        logging.disable()  # Informers that failed for the same cause would repeat it.
        print(f"cachesvc: {failure}", file=sys.stderr)
        return 2
    if failure:
        log.error("stopping after an internal error", exc_info=failure)
        return 1

    log.info("shutting down")
    app.watches.end_all()
    for listener in listeners:
        listener.stop()
    await asyncio.wait([*serving, asyncio.create_task(queues.shut_down())], timeout=_DRAIN_SECONDS)
    return 0


def _admin_api(cache: Cache, stats: ReadStats, upstream: Upstream, queues: Queues) -> ASGIApp:
    """Nothing else that `serve` imports may import FastAPI, which most pods never need."""
    from cachesvc.server.admin.application import app_of
    from cachesvc.server.admin.diagnosis import diagnosis_routes
    from cachesvc.server.admin.routes import admin_routes
    from cachesvc.server.queues.described import queue_routes
    from cachesvc.server.suggest.routes import suggestion_routes

    return app_of(
        admin_routes(cache),
        diagnosis_routes(cache, stats, upstream.credentials.namespace),
        suggestion_routes(cache, stats, upstream),
        queue_routes(queues),
    )
