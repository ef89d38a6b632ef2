"""What the admin API's bodies are made of. A class's name is its schema's, which generated clients use."""

from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from cachesvc.kube import Resource


class Body(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True)


class OfResource(Body):
    group: str
    version: str
    resource: str

    @property
    def subject(self) -> Resource:
        return Resource(self.group, self.version, self.resource)


def resource_fields(resource: Resource) -> dict[str, Any]:
    return {"group": resource.group, "version": resource.version, "resource": resource.plural}
