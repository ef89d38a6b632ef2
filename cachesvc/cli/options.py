"""The flags that several commands share, as values."""

import contextlib
import os
from argparse import Namespace
from collections.abc import AsyncIterator
from pathlib import Path

from cachesvc.config.errors import ConfigError
from cachesvc.config.load import ConfigSource, split_list
from cachesvc.config.pod import with_controllers_route
from cachesvc.config.schema import Config
from cachesvc.upstream.auth.rotation import RotatingCredentials
from cachesvc.upstream.client import Upstream


def config_source(args: Namespace) -> ConfigSource:
    flags = {
        "listen": args.listen,
        "metricsListen": args.metrics_listen,
        "tlsListen": args.tls_listen,
        "clientDir": args.client_dir,
        "tlsDir": args.tls_dir,
        "allowTunnels": args.allow_tunnels,
        "allowWrites": args.allow_writes,
        "allowRemote": args.allow_remote,
        "allowUsers": _items(args.allow_users, "--allow-users: is empty; give uids, or any"),
        "resources": _items(args.resource, "--resource: is empty; name a resource, like v1/pods"),
        "onDemand": _items(args.on_demand, '--on-demand: is empty; give a pattern, like "*.example.com"'),
    }
    given = {key: value for key, value in flags.items() if value is not None}
    return ConfigSource(Path(args.config) if args.config else None, given, os.environ)


def _items(repeated: list[str] | None, if_empty: str) -> list[str] | None:
    items = repeated and split_list(",".join(repeated))
    if items == []:
        raise ConfigError(if_empty)
    return items


def required_config(args: Namespace) -> Config:
    source = config_source(args)
    config = source.load()
    if source.path is None and not config.resources and not config.on_demand:
        raise ConfigError("no configuration was given; pass --config or --resource")
    return config


def credentials_of(args: Namespace) -> RotatingCredentials:
    return RotatingCredentials(args.kubeconfig, args.context, with_controllers_route(os.environ))


@contextlib.asynccontextmanager
async def connect(args: Namespace) -> AsyncIterator[Upstream]:
    upstream = Upstream(credentials_of(args))
    try:
        yield upstream
    finally:
        await upstream.close()
