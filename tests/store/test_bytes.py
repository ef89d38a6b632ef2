"""The gauges are held against what Python allocates. Resident memory is the benchmark's concern."""

import gc
import random
import tracemalloc

import pytest

from cachesvc.kube.wire import Event
from cachesvc.store import intake, packing
from cachesvc.store.packing import Packer
from tests.support.parts import synced_informer
from tests.support.strategies import encoded, pod_at

NOTE = "metadata.annotations.note"
CONTENTS = {
    "plain": lambda tag: {},
    "unique label values": lambda tag: {"labels": {f"k{n}": f"{tag}-{n}" for n in range(100)}},
    "unique label keys": lambda tag: {"labels": {f"{tag}-{n}": "v" for n in range(100)}},
    "shared labels": lambda tag: {"labels": {f"k{n}": f"v{n}" for n in range(100)}},
    "long index values": lambda tag: {"annotations": {"note": tag * 5000}},
}


@pytest.mark.parametrize("versions", [1, 3])
@pytest.mark.parametrize("content", CONTENTS)
def test_store_and_history_count_what_they_allocate(monkeypatch, content, versions):
    monkeypatch.setattr("cachesvc.store.intake.INTERNER", shared := intake.Interner())
    # A dictionary is allocated where Python cannot see it.
    monkeypatch.setattr(Packer, "pack", lambda _, body: (bytes(memoryview(body)), None))
    informer = synced_informer(indexes=frozenset({NOTE}))
    pods = (pod_at("a", f"p{n % 100}", n + 2, **CONTENTS[content](f"t{n}")) for n in range(100 * versions))
    events = [Event("MODIFIED", encoded(pod)) for pod in pods]
    gc.collect()  # Empties the free lists, whose objects would go untraced.
    tracemalloc.start()
    try:
        for event in events:
            informer.apply(event)
        shared.__init__()
        allocated = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert informer.contents.store.bytes + informer.contents.history.bytes == pytest.approx(
        allocated, rel=1 / 3
    )


def test_history_shrinks_to_what_it_is_told_and_keeps_the_newest():
    informer = synced_informer()
    for version in range(2, 102):
        informer.apply(Event("MODIFIED", encoded(pod_at("a", "p", version))))
    history = informer.contents.history
    half = history.bytes // 2
    assert history.evict(0, most=half)
    assert 0.9 * half < history.bytes <= half
    assert history.at(history.end - 1).version == 101


def test_interner_is_bounded_in_bytes():
    shared = intake.Interner()
    first = shared.values(("x" * 1000,))[0]
    assert shared.values(("".join(["x"] * 1000),))[0] is first
    labels = shared.labels({"app": "web"})
    assert shared.labels({"app": "web"}) is labels
    shared.values(tuple(f"{n}" * 100_000 for n in range(30)))
    assert shared.values(("".join(["x"] * 1000),))[0] is not first
    assert shared.labels({"app": "web"}) is not labels


def test_samples_of_all_packers_together_are_bounded():
    body, everyone = random.Random(0).randbytes(1_000_000), [packing.Samples() for _ in range(10)]
    for each in everyone:
        for seen in range(1, 61):
            each.offer(body, (body, None), seen)
    assert sum(len(blob) for each in everyone for blob, _ in each.shuffled()) <= packing.MAX_SAMPLE_BYTES
    assert len(everyone[-1]) == 60
