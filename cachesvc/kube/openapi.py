"""Whether a resource's OpenAPI v3 schema has a dotted path."""

from typing import Any

from cachesvc.kube.objects import steps_of
from cachesvc.kube.resources import ResourceInfo

_Schema = dict[str, Any]


class ResourceSchema:
    def __init__(self, document: dict[str, Any], info: ResourceInfo) -> None:
        """`document` is that of the resource's API version. Raises LookupError if it lacks the kind."""
        self._schemas: dict[str, _Schema] = document["components"]["schemas"]
        wanted = {"group": info.resource.group, "version": info.resource.version, "kind": info.kind}
        for schema in self._schemas.values():
            if wanted in schema.get("x-kubernetes-group-version-kind", ()):
                self._root = schema
                return
        raise LookupError(info.kind)

    def lacks(self, path: str) -> tuple[str, list[str]] | None:
        """The start of the path that no object can have, and what could stand in its place."""
        schema, steps = self._root, steps_of(path)
        for depth, step in enumerate(steps):
            is_open = (schema := self._resolved(schema)).get("x-kubernetes-preserve-unknown-fields")
            properties, values = schema.get("properties", {}), schema.get("additionalProperties")
            if step in properties:
                schema = properties[step]
            elif isinstance(values, dict):
                schema = values
            elif is_open or values or (not properties and schema.get("type", "object") == "object"):
                return None
            else:
                return ".".join(steps[: depth + 1]), [".".join([*steps[:depth], each]) for each in properties]
        return None

    def _resolved(self, schema: _Schema) -> _Schema:
        """A path crosses lists without naming them."""
        if "$ref" in schema:
            return self._resolved(self._schemas[schema["$ref"].rpartition("/")[2]])
        if "items" in schema:
            return self._resolved(schema["items"])
        # A reference with a description of its own is wrapped.
        wrapped = [each for each in schema.get("allOf", ()) if "$ref" in each]
        return self._resolved(wrapped[0]) if wrapped else schema
