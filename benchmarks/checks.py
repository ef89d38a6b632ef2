"""Holds the sidecar's answers against the apiserver's before they are timed."""

import json
import re
from collections.abc import Iterator

from benchmarks.data.dataset import Read
from benchmarks.data.parts import key_of
from benchmarks.jobs import Endpoint
from benchmarks.report import BenchmarkError
from benchmarks.stage import Stage

_SPACE = re.compile(r"\s*")


def require(condition: object, problem: str) -> None:
    if not condition:
        raise BenchmarkError(problem)


def same_answer(stage: Stage, endpoint: Endpoint, read: Read, expected: list[dict]) -> None:
    found = objects_in(stage, endpoint, read)
    require(found == expected, f"The answer to {read.path} differs from the apiserver's.")


def objects_in(stage: Stage, endpoint: Endpoint, read: Read) -> list[dict]:
    """A list's own version is left out: the apiserver's is the cluster's, which informers trail."""
    objects = []
    for value in _values(stage.driver.run("answer", endpoint=endpoint, read=read)["text"]):
        if not read.events:
            objects += value.get("items", [value]) or []
        elif value["type"] != "BOOKMARK":
            require(value["type"] == "ADDED", f"{endpoint.url}{read.path} sent {value}")
            objects.append(value["object"])
    return sorted(objects, key=key_of)


def holds_all_pods(stage: Stage, name: str, count: int) -> None:
    require(count == stage.data.pods, f"{name} has {count:,} pods, not {stage.data.pods:,}.")


def _values(text: str) -> Iterator[dict]:
    """Pages or events, one after another, and perhaps indented."""
    position, decoder = 0, json.JSONDecoder()
    while (position := _SPACE.match(text, position).end()) < len(text):
        value, position = decoder.raw_decode(text, position)
        yield value
