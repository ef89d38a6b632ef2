"""Random writes, direct or through the sidecar, each of the latter followed by reads that must show it."""

from typing import NamedTuple

from tests.soak.kinds import COLOURS, Change, Collection
from tests.support.mirror import by_name, differences
from tests.support.waiting import wait_until

_NAMES = [f"object-{number}" for number in range(12)]


class Write(NamedTuple):
    verb: str
    collection: Collection
    name: str
    colour: str
    text: str
    through_sidecar: bool = False

    def __str__(self):
        way = "through the sidecar" if self.through_sidecar else "directly"
        key = f"{self.collection.namespace}/{self.name}"
        return f"{self.verb} {self.collection.kind} {key} ({self.colour}) {way}"


def random_write(dice, collections):
    verb = dice.choices(("apply", "delete", "recreate", "delete by label"), (74, 15, 9, 2))[0]
    text = f"{dice.random()} é☃" * dice.randint(1, 40)
    target = dice.choice(collections), dice.choice(_NAMES), dice.choice(COLOURS)
    return Write(verb, *target, text, through_sidecar=dice.random() < 0.5)


def live_objects(api, url):
    """A custom resource answers 429 while its storage starts anew."""
    return by_name(wait_until(lambda: api.get(url).ok()).json["items"])


class Writer:
    """The only writer, so the apiserver's state right after a write is what a read must show."""

    def __init__(self, api, sidecar, counts, note):
        self._api, self._sidecar, self._counts, self._note = api, sidecar, counts, note
        self._marks = 0
        self.journal = []
        # The fields that a collection's schema has for now, beside `text`.
        self.more_fields = {}

    def mark(self, collection):
        """Writes what every selector takes a part of. Returns the lowest of the versions."""
        self._marks += 1
        marks = [Write("apply", collection, f"mark-{each}", each, str(self._marks)) for each in COLOURS]
        return min(self.perform(write).ok().version for write in marks)

    def perform(self, write):
        client = self._sidecar if write.through_sidecar else self._api
        collection, path = write.collection, f"{write.collection.path}/{write.name}"
        outcome = ""
        if write.verb == "delete by label":
            response = client.delete(collection.url(f"colour={write.colour}"))
        elif write.verb != "apply":
            response = client.delete(path)
        if write.verb in ("apply", "recreate"):
            fields = dict.fromkeys(("text", *self.more_fields.get(collection, ())), write.text)
            body = collection.body(write.name, write.colour, fields)
            response = client.patch(f"{path}?fieldManager=soak", body, "application/apply-patch+yaml")
            if response.status < 300:
                self.journal.append(Change(collection, write.name, write.colour, response.version))
                outcome = f" at {response.version}"
        self._note(f"{write}: {response.status}{outcome}")
        assert response.status in (200, 201, 404, 429, 502, 503), f"{write}: {response.body[:300]}"
        self._counts["writes"] += 1
        if write.through_sidecar and response.status < 300:
            by_label = write.verb == "delete by label"
            for name in by_name(response.json.get("items") or ()) if by_label else [write.name]:
                self._read_back(write, name, by_name([response.json]) if outcome else {})
        return response

    def _read_back(self, write, name, acknowledged):
        """Direct writes may lag, so only the object that this write touched is compared."""
        path = write.collection.path
        responses = self._sidecar.get(f"{path}/{name}"), self._sidecar.get(path)
        live = _only(name, live_objects(self._api, path))
        for response in responses:
            if response.status in (429, 503):
                continue
            assert response.status in (200, 404), f"after {write}: {response.status} {response.body[:300]}"
            items = response.json.get("items", [response.json]) if response.status == 200 else []
            found = _only(name, by_name(items))
            wrong = differences(found, acknowledged) or differences(found, live)
            assert not wrong, f"after {write}, a read ({response.outcome}) says that {wrong}"
            self._counts["reads of own writes"] += 1


def _only(name, objects):
    return {name: objects[name]} if name in objects else {}
