"""The flags that several commands share, as values."""

import contextlib
import os
from argparse import Namespace
from collections.abc import AsyncIterator
from pathlib import Path

from cachesvc.config.errors import ConfigError
from cachesvc.config.load import ConfigSource, split_list
from cachesvc.config.schema import Config
from cachesvc.upstream.auth.rotation import RotatingCredentials
from cachesvc.upstream.client import Upstream


def config_source(args: Namespace) -> ConfigSource:
    resources = args.resource and split_list(",".join(args.resource))
    if resources == []:
        raise ConfigError("--resource: is empty; name a resource, like v1/pods")
    flags = {
        "listen": args.listen,
        "metricsListen": args.metrics_listen,
        "allowWrites": args.allow_writes,
        "allowRemote": args.allow_remote,
        "resources": resources,
    }
    given = {key: value for key, value in flags.items() if value is not None}
    return ConfigSource(Path(args.config) if args.config else None, given, os.environ)


def required_config(args: Namespace) -> Config:
    source = config_source(args)
    config = source.load()
    if source.path is None and not config.resources and not config.on_demand:
        raise ConfigError("no configuration was given; pass --config or --resource")
    return config


@contextlib.asynccontextmanager
async def connect(args: Namespace) -> AsyncIterator[Upstream]:
    upstream = Upstream(RotatingCredentials(args.kubeconfig, args.context, os.environ))
    try:
        yield upstream
    finally:
        await upstream.close()
