"""The collections that a soak writes to, and the selectors that it reads them by."""

from base64 import b64encode
from typing import NamedTuple
from urllib.parse import urlencode

SELECTORS = ("", "colour=red", "colour!=red", "colour in (green,blue)")
COLOURS = ("red", "green", "blue")


def selects(selector, colour):
    return selector == "" or (colour == "red") == (selector == "colour=red")


class Collection(NamedTuple):
    api_version: str
    kind: str
    namespace: str
    # The event types that a resumed watch may tell again.
    may_repeat: tuple = ()

    @property
    def plural(self):
        return f"{self.kind.lower()}s"

    @property
    def resource(self):
        return f"{self.api_version}/{self.plural}"

    @property
    def path(self):
        root = "apis" if "/" in self.api_version else "api"
        return f"/{root}/{self.api_version}/namespaces/{self.namespace}/{self.plural}"

    def url(self, selector, **params):
        return f"{self.path}?{urlencode({'labelSelector': selector} | params)}"

    def is_target_of(self, seen):
        return self.plural in seen.path.split("/")

    def body(self, name, colour, fields):
        content = {
            "ConfigMap": {"data": fields},
            "Secret": {"data": {key: b64encode(text.encode()).decode() for key, text in fields.items()}},
            "Widget": {"spec": fields},
            "Event": {"involvedObject": {"namespace": self.namespace}, "message": fields["text"]},
        }
        metadata = {"name": name, "labels": {"colour": colour}}
        return {"apiVersion": self.api_version, "kind": self.kind, "metadata": metadata} | content[self.kind]


class Change(NamedTuple):
    """What a watcher whose selector takes `colour` must get an event for."""

    collection: Collection
    name: str
    colour: str
    version: int
