"""An object as the cache keeps it."""

import zlib
from collections.abc import Mapping
from itertools import zip_longest

from zstandard import frame_content_size

from cachesvc.kube.encoding import partial_object, raw_metadata
from cachesvc.kube.fields import Field, FieldValue
from cachesvc.kube.objects import FieldExtractor, Head, extractor_of, key_field
from cachesvc.store import sizes
from cachesvc.store.packing import Codec, Packed, Packer

# What an object costs beside its body, key, labels and fields: itself, its uid, its version and some headers.
_OVERHEAD = 420
# Each generation of dictionary that objects still use holds some 200 KB.
_LIVE_GENERATIONS = 4


class StoredObject:
    """Its content never changes, so stores, history and snapshots share it. How it is held may change."""

    __slots__ = (
        "_blob",
        "_checksum",
        "_codec",
        "_metadata_span",
        "extractor",
        "generation",
        "key",
        "labels",
        "uid",
        "values",
        "version",
    )

    def __init__(self, head: Head, extractor: FieldExtractor, packed: Packed) -> None:
        self.key = head.key
        self.uid = head.uid
        self.version = head.version
        self.generation = head.generation
        self.labels: Mapping[str, str] = head.labels
        self.extractor = extractor
        self.values = head.values
        self._blob, self._codec = packed
        self._checksum: int | None = None
        # Its start and its end in one number, which takes a quarter of the room of a pair.
        self._metadata_span = 0

    @property
    def codec(self) -> Codec | None:
        return self._codec

    @property
    def own_size(self) -> int:
        """Without the strings of its labels and fields, which it may share."""
        return len(self._blob) + len(self.key) + sizes.POINTER * len(self.values) + _OVERHEAD

    @property
    def size(self) -> int:
        """At most this much is freed with it."""
        return self.own_size + sizes.of_labels(self.labels, {}) + sizes.of_values(self.values)

    def size_beside(self, successor: "StoredObject") -> int:
        """What it costs to keep as well as its next version."""
        size = self.own_size + sizes.of_labels(self.labels, successor.labels)
        if self.values is not successor.values:
            size += sizes.of_values(
                old for old, new in zip_longest(self.values, successor.values) if old and old is not new
            )
        return size

    def body(self) -> bytes:
        """Its JSON as an item of a list."""
        codec = self._codec
        return codec.unpack(self._blob) if codec else self._blob

    def length(self) -> int:
        """Of its body, which this does not unpack."""
        return frame_content_size(self._blob) if self._codec else len(self._blob)

    def metadata(self, typed: bool = True, body: bytes = b"") -> bytes:
        """It as PartialObjectMetadata, parsed only the first time. Pass `body()` if it is at hand."""
        body = body or self.body()
        if not self._metadata_span:
            start = body.index(raw := raw_metadata(body))
            self._metadata_span = start << 32 | start + len(raw)
        span = self._metadata_span
        return partial_object(body[span >> 32 : span & 0xFFFFFFFF], typed)

    def checksum(self, body: bytes = b"") -> int:
        """Tells apart the bodies that one version can have. Pass `body()` if it is at hand."""
        if self._checksum is None:
            self._checksum = zlib.crc32(body or self.body())
        return self._checksum

    def field(self, path: str) -> FieldValue:
        place = self.extractor.places.get(path)
        if place is not None:
            return self.values[place]
        value = key_field(self.key, path)
        if value is not None:
            return value
        # It was stored before this index was added.
        return extractor_of((Field(path),)).read(self.body()).values[0]

    def retire(self, successor: "StoredObject | None") -> None:
        """From now on only histories and snapshots hold it."""
        if successor is None or successor.labels is not self.labels:
            self.labels = sizes.folded(self.labels)

    def is_well_packed(self, packer: Packer) -> bool:
        generation = self._codec.generation if self._codec else 0
        return generation > max(0, packer.generation - _LIVE_GENERATIONS)

    def repack(self, packer: Packer) -> None:
        self._blob, self._codec = packer.repack(self.body())


# By key.
Objects = Mapping[str, StoredObject]
