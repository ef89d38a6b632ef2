"""An object that is spelt as its list item needs no fingerprint to be compared with it."""

import pytest

from cachesvc.kube.encoding import fingerprint, is_spelt_as

ITEM = b'{"metadata":{"name":"a"},"spec":{"n":1}}'
TYPE = b'{"kind":"Job","apiVersion":"batch/v1",'


@pytest.mark.parametrize(
    ("body", "is_same"),
    [
        (ITEM, True),
        (TYPE + ITEM[1:] + b"\n", True),
        (TYPE + ITEM[1:].replace(b"1", b"2"), False),
        (TYPE + b'"data":1,' + ITEM[1:], False),
        (b'{"data":1,' + ITEM[1:], False),
    ],
)
def test_only_its_type_may_be_added(body, is_same):
    assert is_spelt_as(ITEM, body) is is_same
    assert (fingerprint(ITEM) == fingerprint(body)) is is_same
