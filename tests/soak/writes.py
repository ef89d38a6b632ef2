"""Random writes, direct or through the sidecar, each of the latter followed by reads that must show it."""

from typing import NamedTuple
from urllib.parse import urlencode

from tests.support.mirror import by_name, differences

SELECTORS = ("", "colour=red", "colour!=red", "colour in (green,blue)")
_COLOURS = ("red", "green", "blue")
_NAMES = [f"object-{number}" for number in range(12)]


def selects(selector, colour):
    return selector == "" or (colour == "red") == (selector == "colour=red")


class Collection(NamedTuple):
    api_version: str
    kind: str
    namespace: str
    content_key: str

    @property
    def resource(self):
        return f"{self.api_version}/{self.kind.lower()}s"

    @property
    def path(self):
        root = "apis" if "/" in self.api_version else "api"
        return f"/{root}/{self.api_version}/namespaces/{self.namespace}/{self.kind.lower()}s"

    def url(self, selector, **params):
        return f"{self.path}?{urlencode({'labelSelector': selector} | params)}"


class Write(NamedTuple):
    verb: str
    collection: Collection
    name: str
    colour: str
    text: str
    through_sidecar: bool

    def __str__(self):
        way = "through the sidecar" if self.through_sidecar else "directly"
        return f"{self.verb} {self.collection.kind} {self.name} ({self.colour}) {way}"


class Writer:
    """The only writer, so the apiserver's state right after a write is what a read must show."""

    def __init__(self, api, sidecar, counts):
        self._api, self._sidecar, self._counts = api, sidecar, counts
        # Each write that made a new version, with that version.
        self.journal = []

    def plan(self, dice, collections):
        verb = dice.choices(("apply", "delete", "recreate", "delete by label"), (74, 15, 9, 2))[0]
        text = f"{dice.random()} é☃" * dice.randint(1, 40)
        target = dice.choice(collections), dice.choice(_NAMES), dice.choice(_COLOURS)
        return Write(verb, *target, text, through_sidecar=dice.random() < 0.5)

    def mark_end(self, collection, number):
        for colour in _COLOURS:
            self.perform(Write("apply", collection, f"end-{colour}", colour, str(number), False))

    def perform(self, write):
        client = self._sidecar if write.through_sidecar else self._api
        path = f"{write.collection.path}/{write.name}"
        if write.verb == "delete by label":
            response = client.delete(write.collection.url(f"colour={write.colour}"))
        elif write.verb != "apply":
            response = client.delete(path)
        if write.verb in ("apply", "recreate"):
            response = client.patch(f"{path}?fieldManager=soak", _body(write), "application/apply-patch+yaml")
            if response.status < 300:
                self.journal.append((write, response.version))
        assert response.status in (200, 201, 404, 503), f"{write}: {response.status} {response.body[:300]}"
        self._counts["writes"] += 1
        if write.through_sidecar and response.status < 300:
            by_label = write.verb == "delete by label"
            for name in by_name(response.json.get("items") or ()) if by_label else [write.name]:
                self._read_back(write, name)

    def _read_back(self, write, name):
        """Direct writes may lag, so only the object that this write touched is compared."""
        path = write.collection.path
        responses = self._sidecar.get(f"{path}/{name}"), self._sidecar.get(path)
        expected = _only(name, self._api.get(path).ok().json["items"])
        for response in responses:
            if response.status in (429, 503):
                continue
            assert response.status in (200, 404), f"after {write}: {response.status} {response.body[:300]}"
            items = response.json.get("items", [response.json]) if response.status == 200 else []
            wrong = differences(_only(name, items), expected)
            assert not wrong, f"after {write}, a read ({response.outcome}) says that {wrong}"
            self._counts["reads of own writes"] += 1


def _only(name, items):
    return by_name(item for item in items if item["metadata"]["name"] == name)


def _body(write):
    return {
        "apiVersion": write.collection.api_version,
        "kind": write.collection.kind,
        "metadata": {"name": write.name, "labels": {"colour": write.colour}},
        write.collection.content_key: {"text": write.text},
    }
