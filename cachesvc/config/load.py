"""Combines flags, variables and the config file, in that order of precedence."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from cachesvc.config.document import MAX_BYTES, parse_document
from cachesvc.config.errors import ConfigError
from cachesvc.config.mistakes import explain
from cachesvc.config.pod import PLAIN_ADDRESS, wants_plain_port
from cachesvc.config.schema import Config, ResourceConfig

SWITCHES = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


@dataclass(frozen=True)
class ConfigSource:
    """Where the configuration comes from, so that it can be read again."""

    path: Path | None = None
    # Config keys that flags set.
    flags: Mapping[str, object] = field(default_factory=dict)
    environ: Mapping[str, str] = field(default_factory=dict)

    def read(self) -> bytes:
        if self.path is None:
            return b""
        try:
            with self.path.open("rb") as file:
                return file.read(MAX_BYTES + 1)
        except OSError as error:
            raise ConfigError(f"cannot read the config file {self.path}: {error.strerror}") from None

    def load(self) -> Config:
        return self.parse(self.read())

    def parse(self, content: bytes) -> Config:
        try:
            document = parse_document(content)
            if document is None and self.path:
                # An editor that is saving leaves the file empty for a moment.
                raise ConfigError("is empty; write `resources: []` to cache nothing")
            if not isinstance(document, dict | None):
                raise ConfigError("must be keys and values, such as `resources: [v1/pods]`")
        except ConfigError as error:
            raise ConfigError(f"{self.path}: {error}") from None
        document, variables = document or {}, _variables(self.environ)
        keys = {**document, **variables, **self.flags}
        if self.environ.get(PLAIN_ADDRESS) and wants_plain_port(document):
            keys["listen"] = self.environ[PLAIN_ADDRESS]
        try:
            config = Config.model_validate(keys)
        except ValidationError as error:
            lines = explain(error, Config).split("\n")
            raise ConfigError("\n".join(self._origin(line, variables) + line for line in lines)) from None
        config._document = document
        return config

    def _origin(self, problem: str, variables: Mapping[str, object]) -> str:
        key = re.split(r"\W", problem)[0]
        if key in self.flags:
            return f"--{_snake(key).replace('_', '-').replace('resources', 'resource')}: "
        if key in variables:
            return f"{variable_name(key)}: "
        return f"{self.path}: " if self.path else ""


def parse_resource_config(value: object) -> ResourceConfig:
    try:
        return ResourceConfig.model_validate(value)
    except ValidationError as error:
        raise ConfigError(explain(error, ResourceConfig)) from None


def variable_name(key: str) -> str:
    return f"CACHESVC_{_snake(key).upper()}"


def split_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _snake(key: str) -> str:
    return re.sub(r"[A-Z]", lambda capital: f"_{capital[0].lower()}", key)


def _variables(environ: Mapping[str, str]) -> dict[str, object]:
    """Only known names are read: a Service called cachesvc injects CACHESVC_PORT and others."""
    values: dict[str, object] = {}
    for name, info in Config.model_fields.items():
        key = info.alias or name
        text = environ.get(variable_name(key), "").strip()
        if key == "resources":
            text = text or environ.get("CACHESVC_RESOURCE", "")
        if not text or key in ("queues", "defaults"):  # A section does not fit in a variable.
            continue
        if isinstance(info.default, bool):
            values[key] = SWITCHES.get(text.lower(), text)
        elif isinstance(info.default, int):
            values[key] = int(text) if re.fullmatch(r"[0-9]{1,9}", text) else text
        else:
            values[key] = split_list(text) if isinstance(info.default, list) else text
    return values
