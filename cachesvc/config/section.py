"""What all sections of the configuration share."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, PlainValidator, model_validator
from pydantic.alias_generators import to_camel

from cachesvc.kube.durations import parse_duration


class Section(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _blank_means_default(cls, value: object) -> object:
        if not isinstance(value, dict):
            return value
        # Blank keys about namespaces are left to fail: their defaults would cache the whole cluster.
        optional = {field.alias for field in cls.model_fields.values()} - {"namespaces", "namespaceSelector"}
        return {key: item for key, item in value.items() if item is not None or key not in optional}


def duration(value: object) -> float:
    if not isinstance(value, str):
        raise ValueError(f"{value!r} needs a unit; write it like 90s, 5m or 1h30m")
    if (seconds := parse_duration(value)) <= 0:
        raise ValueError("must be longer than zero")
    return seconds


# In seconds.
Duration = Annotated[float, PlainValidator(duration)]
DurationOrNever = Annotated[float, PlainValidator(lambda it: float("inf") if it == "never" else duration(it))]
