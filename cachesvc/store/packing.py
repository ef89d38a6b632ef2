"""Compresses a resource's objects with a dictionary learned from them.

A dictionary holds object contents: never log one.
"""

import itertools
import random
import weakref
from functools import cached_property
from typing import ClassVar

import zstandard

_MOST_SAMPLES = 80
_LONGEST_SAMPLE = 19 << 10
# Samples outlive their objects, so those of all packers together are bounded.
MAX_SAMPLE_BYTES = 3 << 20

_LEVEL = 3
# Below this many objects, a dictionary and its contexts cost more than they save.
_FIRST_REVIEW = 64
_LONGEST_WINDOW = 4096
_HELD_OUT = 16
# Training time grows with its input, and it runs on the event loop.
_TRAINING_BYTES = 384 << 10
_DICTIONARY_BYTES = 48 << 10
# A dictionary, and the tables and contexts for using it in both directions.
_CODEC_BYTES = 500 << 10
# A compressor keeps as much memory as its largest input needed, which is over 1 MiB for the largest objects.
_LARGEST_FOR_OWN_COMPRESSOR = 128 << 10
# Without a dictionary, only large objects repay a frame.
_LARGE = 16 << 10
# Keys and certificates in base64 shrink to three quarters, which does not repay unpacking them for each read.
_WORTH_UNPACKING = 0.7
# A new dictionary must shrink objects to this share of their size under the old one.
_WORTHWHILE = 0.8


class Codec:
    """Unpacks the objects of one generation."""

    __slots__ = ("bytes", "generation", "unpack")

    def __init__(self, generation: int, dictionary: zstandard.ZstdCompressionDict | None = None) -> None:
        self.generation = generation
        self.bytes = _CODEC_BYTES if dictionary else 0
        self.unpack = zstandard.ZstdDecompressor(dict_data=dictionary).decompress


Packed = tuple[bytes, Codec | None]

_PLAIN_CODEC = Codec(0)
_PLAIN_COMPRESSOR = zstandard.ZstdCompressor(level=_LEVEL)


def unpack(blob: bytes, codec: Codec | None) -> bytes:
    return codec.unpack(blob) if codec else blob


class Samples:
    """A fair choice among the objects that a packer has seen, to learn its next dictionary from."""

    _all: ClassVar[weakref.WeakSet["Samples"]] = weakref.WeakSet()
    _ticks = itertools.count()
    _unchecked_bytes = 0

    def __init__(self) -> None:
        self.bytes = 0
        self._kept: list[Packed] = []
        self._grew_at = 0

    @cached_property
    def _random(self) -> random.Random:
        """It takes 2.5 KiB, and most of a thousand tenants never have enough objects to need it."""
        return random.Random(0)

    def __len__(self) -> int:
        return len(self._kept)

    def offer(self, body: bytes, packed: Packed, seen: int) -> None:
        """`seen` counts the offers, with this one."""
        place = len(self._kept) if len(self._kept) < _MOST_SAMPLES else int(self._random.random() * seen)
        if place >= _MOST_SAMPLES:
            return
        sample = packed if len(packed[0]) <= _LONGEST_SAMPLE else (body[:_LONGEST_SAMPLE], None)
        self.bytes += len(sample[0]) - sum(len(blob) for blob, _ in self._kept[place : place + 1])
        self._kept[place : place + 1] = [sample]
        self._grew_at = next(self._ticks)
        self._all.add(self)
        Samples._unchecked_bytes += len(sample[0])
        if Samples._unchecked_bytes > MAX_SAMPLE_BYTES // 8:
            self._clear_stalest()

    def shuffled(self) -> list[Packed]:
        return self._random.sample(self._kept, len(self._kept))

    def clear(self) -> None:
        self._kept, self.bytes = [], 0
        self._all.discard(self)

    @classmethod
    def _clear_stalest(cls) -> None:
        cls._unchecked_bytes = total = 0
        for samples in sorted(cls._all, key=lambda each: -each._grew_at):
            total += samples.bytes
            if total > MAX_SAMPLE_BYTES * 7 // 8:
                samples.clear()


class Packer:
    """Watches how well objects compress, and learns a new dictionary when they have drifted."""

    def __init__(self) -> None:
        self._codec = _PLAIN_CODEC
        self._compressor = _PLAIN_COMPRESSOR
        self._samples = Samples()
        self._window = _FIRST_REVIEW
        self._seen = self._raw_bytes = self._packed_bytes = 0
        # The share of their size that objects kept when a dictionary was last tried.
        self._expected_ratio = 0.0

    @property
    def generation(self) -> int:
        return self._codec.generation

    def pack(self, body: bytes) -> Packed:
        packed = self.repack(body)
        self._seen += 1
        self._raw_bytes += len(body)
        self._packed_bytes += len(packed[0])
        self._samples.offer(body, packed, self._seen)
        if self._seen >= self._window and len(self._samples) >= _FIRST_REVIEW:
            self._review()
        return packed

    def repack(self, body: bytes) -> Packed:
        """Packs without learning from the object."""
        if self._codec is _PLAIN_CODEC and len(body) < _LARGE:
            return body, None
        is_huge = len(body) > _LARGEST_FOR_OWN_COMPRESSOR
        blob = (_PLAIN_COMPRESSOR if is_huge else self._compressor).compress(body)
        if len(blob) > _WORTH_UNPACKING * len(body):
            return body, None
        # compress() keeps a buffer as large as its input; the copy is only as large as its output.
        return bytes(memoryview(blob)), _PLAIN_CODEC if is_huge else self._codec

    def _review(self) -> None:
        drifted = self._packed_bytes / self._raw_bytes > self._expected_ratio / _WORTHWHILE
        # The first objects of a list are much alike, so early windows say little of the rest.
        if drifted or self._window < _LONGEST_WINDOW:
            self._try_new_dictionary()
        self._window = min(4 * self._window, _LONGEST_WINDOW)
        self._seen = self._raw_bytes = self._packed_bytes = 0
        self._samples.clear()

    def _try_new_dictionary(self) -> None:
        bodies = [unpack(*sample)[:_LONGEST_SAMPLE] for sample in self._samples.shuffled()]
        held_out, training = bodies[:_HELD_OUT], bodies[_HELD_OUT:]
        while sum(map(len, training)) > _TRAINING_BYTES:
            training.pop()
        size = sum(len(self.repack(body)[0]) for body in held_out)
        try:
            dictionary = zstandard.train_dictionary(
                _DICTIONARY_BYTES, list(training), k=4000, d=8, f=16, level=_LEVEL, split_point=1.0
            )
        except zstandard.ZstdError:
            return  # The objects are too small to learn from.
        compressor = zstandard.ZstdCompressor(level=_LEVEL, dict_data=dictionary, write_dict_id=False)
        new_size = sum(len(compressor.compress(body)) for body in held_out)
        if new_size < _WORTHWHILE * size:
            self._codec, self._compressor, size = Codec(self.generation + 1, dictionary), compressor, new_size
        self._expected_ratio = size / sum(map(len, held_out))
