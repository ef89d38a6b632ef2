"""Ranges for `shardSelector`."""

import functools

UID, NAMESPACE = "object.metadata.uid", "object.metadata.namespace"
END = 1 << 64


def shard_range(path, start, end):
    return f"shardRange({path}, '0x{start:016x}', '0x{end:016x}')"


def place_of(text):
    return functools.reduce(
        lambda h, byte: (h ^ byte) * 0x100000001B3 % END, text.encode(), 0xCBF29CE484222325
    )


def only(namespace):
    return shard_range(NAMESPACE, place_of(namespace), place_of(namespace) + 1)
