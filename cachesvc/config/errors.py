"""Configuration errors that name the key, the cause and the likely fix."""

import difflib
from collections.abc import Iterable

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from cachesvc.config.schema import Config, ResourceConfig

_EXPECTED = {
    "bool_type": "must be true or false, without quotes",
    "int_type": "must be a whole number",
    "missing": "is required",
    "model_type": "must be keys and values",
    "invalid_key": "is not a known key",
}
_MOST_SHOWN = 10


class ConfigError(Exception):
    """Bad usage or configuration. The message is meant for the user."""


def did_you_mean(word: str, candidates: Iterable[str]) -> str:
    by_lower = {candidate.lower(): candidate for candidate in candidates}
    close = difflib.get_close_matches(word.lower()[:100], by_lower, n=1)
    return f"; did you mean {by_lower[close[0]]}?" if close else ""


def explain(error: ValidationError, model: type[Config | ResourceConfig]) -> str:
    return "\n".join(_explain_one(problem, model) for problem in error.errors()[:_MOST_SHOWN])


def _explain_one(problem: ErrorDetails, model: type[Config | ResourceConfig]) -> str:
    location, value = problem["loc"], problem["input"]
    key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location).lstrip(".")
    match problem["type"]:
        case "extra_forbidden":
            cause = _unknown_key(str(location[-1]), ResourceConfig if len(location) > 1 else model)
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


def _unknown_key(key: str, section: type[Config | ResourceConfig]) -> str:
    if section is Config and key in _keys(ResourceConfig) and key != "resource":
        return "belongs in an entry under resources; check its indentation"
    if section is ResourceConfig and key in _keys(Config) and key != "resources":
        return "belongs at the top level of the config file; check its indentation"
    return "unknown key" + (
        did_you_mean(key, _keys(section)) or f"; the keys are {', '.join(_keys(section))}"
    )


def _keys(section: type[Config | ResourceConfig]) -> list[str]:
    return [field.alias or name for name, field in section.model_fields.items()]
