import json

import pytest

from cachesvc.informers.reads.confirming import patch_as_json

SHOWN = b'{"spec":{"steps":[{}]}}'
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    "patch",
    [b'{"spec": {"steps": [{"a": 1}]}}', b"spec:\n  steps:\n  - a: 1\n", b"{spec: {steps: [{a: 1}]}}"],
    ids=["json", "yaml", "flow"],
)
def test_apply_is_checked_as_the_same_values_in_json_or_yaml(patch):
    assert json.loads(patch_as_json(patch, SHOWN)) == {"spec": {"steps": [{"a": 1}]}}


@pytest.mark.parametrize(
    "patch",
    [b"\xd9\xd9\xf7\xa0", ALIASES.encode(), b"a: " + b"[" * 50_000, b"~: 1"],
    ids=["cbor", "aliases", "deep", "null-key"],
)
def test_apply_that_cannot_be_read_is_taken_to_send_back_what_was_shown(patch):
    assert patch_as_json(patch, SHOWN) == SHOWN
