"""Puts what pydantic found in words that name the key, the cause and the likely fix."""

from collections.abc import Sequence

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from cachesvc.config.errors import did_you_mean
from cachesvc.config.queues import QueueConfig, SourceConfig, WatchConfig
from cachesvc.config.resources import Defaults
from cachesvc.config.schema import Config, ResourceConfig
from cachesvc.config.section import Section

_EXPECTED = {
    "bool_type": "must be true or false, without quotes",
    "int_type": "must be a whole number",
    "missing": "is required",
    "model_type": "must be keys and values",
    "invalid_key": "is not a known key",
}
_SECTIONS: dict[int | str, type[Section]] = {
    "defaults": Defaults,
    "resources": ResourceConfig,
    "queues": QueueConfig,
    "for": SourceConfig,
    "owns": SourceConfig,
    "children": SourceConfig,
    "watches": WatchConfig,
}
_MOST_SHOWN = 10


def explain(error: ValidationError, model: type[Section]) -> str:
    return "\n".join(_explain_one(problem, model) for problem in error.errors()[:_MOST_SHOWN])


def _explain_one(problem: ErrorDetails, model: type[Section]) -> str:
    location, value = problem["loc"], problem["input"]
    key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location).lstrip(".")
    match problem["type"]:
        case "extra_forbidden":
            cause = _unknown_key(str(location[-1]), _section_at(location, model))
        case "missing" | "model_type" if location[-1:] == ("for",):
            cause = "must name the one resource to reconcile; write it like `for: apps/v1/deployments`"
        case "missing" if location[-1] == "name":
            cause = "is required; workers ask for the queue by it, so write it like `name: rollouts`"
        case "model_type" if location[:1] == ("queues",) and len(location) == 2:
            cause = "must be keys and values, like {name: rollouts, for: apps/v1/deployments}"
        case "list_type" if location[-1] == "queues":
            cause = "must be a list; start each queue with `- name:`"
        case "list_type":
            example = value if isinstance(value, str) and len(value) < 100 else "a, b"
            cause = f"must be a list; write {location[-1]}: [{example}]"
        case "string_type" if isinstance(value, dict | list):
            cause = "must be one string" + (", like app=web,tier=db" if "Selector" in key else "")
        case "string_type":
            cause = f"must be a string, but was read as {value!r}; put it in quotes"
        case kind:
            cause = _EXPECTED.get(kind, problem["msg"].removeprefix("Value error, "))
    return f"{key}: {cause}" if key else cause


def _section_at(location: Sequence[int | str], model: type[Section]) -> type[Section]:
    """The section that holds the last key of `location`."""
    for step in location[:-1]:
        model = _SECTIONS.get(step, model)
    return model


def _unknown_key(key: str, section: type[Section]) -> str:
    if section is Config and key in _keys(ResourceConfig) and key != "resource":
        place = " or under defaults" if key in _keys(Defaults) else ""
        return f"belongs in an entry under resources{place}; check its indentation"
    if section is Defaults and key in _keys(ResourceConfig):
        return f"belongs in an entry; defaults takes {', '.join(_keys(Defaults))}"
    if section is not Config and key in _keys(Config) and key != "resources":
        return "belongs at the top level of the config file; check its indentation"
    if section is QueueConfig and key in _keys(SourceConfig):
        return f"belongs in a source, as in `for: {{resource: v1/pods, {key}: ...}}`"
    if issubclass(section, SourceConfig) and key in _keys(QueueConfig):
        return "belongs to the queue, beside `for`; check its indentation"
    if section in (QueueConfig, SourceConfig) and key in _keys(WatchConfig):
        return "belongs in an entry under the queue's `watches`"
    return "unknown key" + (
        did_you_mean(key, _keys(section)) or f"; the keys are {', '.join(_keys(section))}"
    )


def _keys(section: type[Section]) -> list[str]:
    return [field.alias or name for name, field in section.model_fields.items()]
