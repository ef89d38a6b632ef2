"""CRD edits, which change the bodies of stored objects and leave their versions alone."""

import time
from typing import NamedTuple

from tests.soak.writes import random_write
from tests.support.objects import CRDS, crd
from tests.support.waiting import wait_until

_DEFAULTS = (None, "small", "large")


class Schema(NamedTuple):
    """`extra` is pruned when the schema lacks it, and no write ever sets `size`."""

    has_extra: bool = False
    default_size: str | None = None

    def crd(self, group):
        fields = {"text": {"type": "string"}}
        if self.has_extra:
            fields["extra"] = {"type": "string"}
        if self.default_size:
            fields["size"] = {"type": "string", "default": self.default_size}
        schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}}
        return crd(group, schema={"openAPIV3Schema": schema}, subresources={})


class SchemaEdits:
    def __init__(self, stage):
        self._stage = stage
        self._schema = Schema()
        self.last_at = float("-inf")

    def edit(self, dice):
        stage, widgets = self._stage, self._stage.widgets
        others = [Schema(extra, size) for extra in (False, True) for size in _DEFAULTS]
        self._schema = schema = dice.choice([each for each in others if each != self._schema])
        definition = schema.crd(widgets.api_version.partition("/")[0])
        edited = stage.api.patch(f"{CRDS}/{definition['metadata']['name']}", {"spec": definition["spec"]})
        stage.note(f"the CRD gets {schema} at {edited.ok().version}")
        wait_until(self._is_in_force)
        self.last_at = time.monotonic()
        stage.writer.more_fields[widgets] = ("extra",) if schema.has_extra else ()
        stage.counts["CRD edits"] += 1
        if dice.random() < 0.5:
            # For about a second, open watches still decode with the old schema.
            stage.writer.perform(random_write(dice, [widgets])._replace(verb="apply", through_sidecar=True))

    def _is_in_force(self):
        widgets = self._stage.widgets
        trial = widgets.body("trial", "red", {"text": "", "extra": ""})
        spec = self._stage.api.post(f"{widgets.path}?dryRun=All", trial).ok().json["spec"]
        return Schema("extra" in spec, spec.get("size")) == self._schema
