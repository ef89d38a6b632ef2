import json

import pytest

from cachesvc.informers.reads.confirming import patch_as_json

SHOWN = b'{"spec":{"steps":[{}]}}'
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
REPEATED_TEXT = b"a: &a " + b"x" * 10_000 + b"\nb: [" + b"*a," * 1_000 + b"]"


@pytest.mark.parametrize(
    "patch",
    [b'{"spec": {"steps": [{"a": 1}]}}', b"spec:\n  steps:\n  - a: 1\n", b"{spec: {steps: [{a: 1}]}}"],
    ids=["json", "yaml", "flow"],
)
def test_apply_is_checked_as_the_same_values_in_json_or_yaml(patch):
    assert json.loads(patch_as_json(patch, SHOWN)) == {"spec": {"steps": [{"a": 1}]}}


@pytest.mark.parametrize(
    ("patch", "values"),
    [
        (b"at: 12:30", {"at": "12:30"}),
        (b"at: 2024-01-01T00:00:00.000Z", {"at": "2024-01-01T00:00:00.000Z"}),
        (b"op: =", {"op": "="}),
        (b"on: push", {"true": "push"}),
        (b"a: b\na: c", {"a": "c"}),
        (b"a: b\n---\nkind: X", {"a": "b"}),
    ],
)
def test_apply_in_yaml_has_the_values_that_the_apiserver_reads(patch, values):
    assert json.loads(patch_as_json(patch, SHOWN)) == values


@pytest.mark.parametrize(
    "patch",
    [
        b"\xd9\xd9\xf7\xa0",
        ALIASES.encode(),
        b"a: " + b"[" * 50_000,
        REPEATED_TEXT,
        b"a: !!binary aGk=",
        b"a: !!int x",
    ],
    ids=["cbor", "aliases", "deep", "repeated-text", "binary", "bad-value"],
)
def test_apply_that_cannot_be_read_is_taken_to_send_back_what_was_shown(patch):
    assert patch_as_json(patch, SHOWN) == SHOWN
