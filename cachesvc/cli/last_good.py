"""Lets an injected sidecar restart after a bad edit of its file, since its controller has no other API."""

import json
import logging
import tempfile
from pathlib import Path

from cachesvc import metrics
from cachesvc.config.errors import ConfigError
from cachesvc.config.load import ConfigSource
from cachesvc.config.schema import Config
from cachesvc.incluster import files

log = logging.getLogger(__name__)


def load(source: ConfigSource, content: bytes) -> Config:
    """A new pod has no copy, and so fails: that stops a rollout, and the old pods go on."""
    try:
        config = source.parse(content)
    except ConfigError as mistake:
        if not _path().exists():
            raise
        report(mistake, "starting with the last good configuration")
        return source.parse(_path().read_bytes())
    keep(config)
    return config


def keep(config: Config) -> None:
    try:
        files.replace(_path(), json.dumps(config.document, ensure_ascii=False).encode(), 0o600)
    except OSError as error:
        log.warning("cannot keep a copy of the configuration for a restart: %s", error)


def report(mistake: ConfigError, outcome: str = "starting despite a mistake") -> None:
    log.error("%s: %s", outcome, str(mistake).replace("\n", "; "))
    metrics.CONFIG_VALID.set(0)


def _path() -> Path:
    """In a volume of the sidecar's own, which outlasts its container."""
    return Path(tempfile.gettempdir(), "last-good-config.json")
