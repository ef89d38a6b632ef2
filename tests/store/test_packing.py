import random

from cachesvc.store.packing import Packer, unpack
from tests.support.parts import synced_informer
from tests.support.strategies import encoded, pod_at


def family(seed):
    """Objects that share 4 KB of text that only a dictionary can shrink."""
    source = random.Random(seed)
    shared = source.randbytes(2000).hex()
    while True:
        yield encoded(pod_at("a", source.randbytes(8).hex(), 1) | {"spec": shared})


def share_kept(packer, bodies, count):
    batch = [next(bodies) for _ in range(count)]
    packed = [packer.pack(body) for body in batch]
    assert [unpack(*each) for each in packed] == batch
    return sum(len(blob) for blob, _ in packed) / sum(map(len, batch))


def test_resource_that_starts_empty_learns_a_dictionary_as_it_fills():
    packer, bodies = Packer(), family(1)
    assert share_kept(packer, bodies, 60) == 1
    share_kept(packer, bodies, 10)
    assert share_kept(packer, bodies, 100) < 0.05


def test_dictionary_follows_objects_that_drift_from_the_first_ones():
    packer, later = Packer(), family(2)
    share_kept(packer, family(1), 6000)
    assert share_kept(packer, later, 100) > 0.4
    share_kept(packer, later, 4096)
    assert share_kept(packer, later, 100) < 0.05


def test_objects_that_do_not_compress_are_kept_as_they_are():
    packer, source = Packer(), random.Random(3)
    assert share_kept(packer, iter(lambda: source.randbytes(2000), None), 400) == 1
    assert packer.generation == 0
    # Only a large one is tried without a dictionary.
    assert packer.pack(large := source.randbytes(20_000)) == (large, None)


def test_objects_stored_before_the_first_dictionary_shrink_too():
    informer, bodies = synced_informer(), family(4)
    originals = [next(bodies) for _ in range(70)]
    for body in originals:
        informer.contents.store.put(informer.admit(body))
    stored = informer.contents.store.objects.values()
    before = sum(each.own_size for each in stored)
    list(informer.contents.store.reindex(informer.fields.extractor, informer.schema.intake.packer))
    assert sum(each.own_size for each in stored) < before / 4
    assert [each.body() for each in informer.contents.store.objects.values()] == originals
