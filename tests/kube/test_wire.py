import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cachesvc.kube.depth import is_shallow, mask_deep_values
from cachesvc.kube.encoding import indented, metadata_of, with_version, without_managed_fields
from cachesvc.kube.fields import Field
from cachesvc.kube.objects import FieldExtractor, MalformedError
from cachesvc.kube.wire import LineSplitter, parse_event, parse_page
from tests.support.parts import POD_FORMAT
from tests.support.strategies import encoded, pod_at

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.text("xé", max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=12,
)


@given(st.lists(st.text().map(lambda text: json.dumps(text, ensure_ascii=False).encode())), st.data())
def test_events_come_whole_wherever_chunks_end(lines, data):
    stream = b"".join(line + b"\n" for line in lines)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)), max_size=8)))
    splitter = LineSplitter()
    chunks = [stream[start:end] for start, end in zip([0, *cuts], [*cuts, len(stream)], strict=True)]
    assert [line for chunk in chunks for line in splitter.feed(chunk)] == lines
    assert splitter.pending_bytes == 0


def test_event_that_never_ends_is_refused():
    splitter, megabyte = LineSplitter(), b"x" * (1 << 20)
    with pytest.raises(MalformedError, match="never ends"):
        for _ in range(100):
            splitter.feed(megabyte)


@given(st.integers(0, 200), st.binary(max_size=3), st.integers(0, 5))
def test_damaged_event_is_read_or_refused_without_being_quoted(place, noise, removed):
    line = encoded({"type": "ADDED", "object": pod_at("a", "secret", 7, {"k": "v"}, "n1")})
    try:
        head = FieldExtractor((Field("spec.nodeName"),)).read(
            parse_event(line[:place] + noise + line[place + removed :]).body
        )
    except MalformedError as error:
        assert "secret" not in str(error)
    else:
        assert isinstance(head.key, str)
        assert isinstance(head.version, int)


def flattened(node, steps):
    if isinstance(node, list):
        return [value for element in node for value in flattened(element, steps)]
    if isinstance(node, dict):
        return flattened(node.get(steps[0]), steps[1:]) if steps else []
    return [] if steps or node is None else [node if isinstance(node, str) else json.dumps(node)]


@given(JSON_VALUES, st.lists(st.text("ab", min_size=1, max_size=3), min_size=1, max_size=3, unique=True))
def test_index_paths_flatten_lists_in_any_document(spec, paths):
    extractor = FieldExtractor(tuple(Field(".".join(["spec", *path])) for path in paths))
    head = extractor.read(encoded(pod_at("a", "p", 1) | {"spec": spec}))
    for path, value in zip(paths, head.values, strict=True):
        assert ({value} if isinstance(value, str) else set(value)) == (set(flattened(spec, path)) or {""})


def test_annotation_key_may_hold_dots():
    body = encoded(pod_at("a", "p", 1, annotations={"example.com/owner": "me"}))
    assert FieldExtractor((Field("metadata.annotations.example.com/owner"),)).read(body).values == ("me",)


def test_editing_metadata_leaves_every_other_byte():
    data = b'{"data":{"resourceVersion":"1","n":1e+30,"s":"\\u003c"},'
    body = data + b'"metadata":{"managedFields":[],"resourceVersion":"1"}}'
    assert without_managed_fields(with_version(body, 2)) == data + b'"metadata":{"resourceVersion":"2"}}'


def test_built_in_object_becomes_a_list_item_in_any_order_of_members():
    item = encoded(pod_at("a", "p", 1))
    assert POD_FORMAT.to_item(POD_FORMAT.to_object(item)) == item
    assert POD_FORMAT.to_item(encoded({"apiVersion": "v1", **json.loads(item), "kind": "Pod"})) == item


@pytest.mark.parametrize("depth", [99, 900, 10_000, 100_000])
def test_object_of_any_depth_passes_through_unchanged(depth):
    deep = b'[{"a\\"]":' * (depth // 2) + b"1" + b"}]" * (depth // 2)
    metadata = b'"metadata":{"name":"p","x":%s,"resourceVersion":"1"}' % deep
    body = b'{%s,"spec":%s}' % (metadata, deep)
    assert parse_event(b'{"type":"ADDED","object":%s}' % body).body == body
    assert [bytes(item) for item in parse_page(b'{"kind":"L","metadata":{},"items":[%s]}' % body).items] == [
        body
    ]
    assert FieldExtractor((Field("spec.a"),)).read(body).key == "p"
    assert with_version(body, 2) == body.replace(b'"1"', b'"2"')
    assert metadata_of(body).endswith(metadata + b"}")
    if depth > 1000:
        with pytest.raises(MalformedError):
            parse_event(b'{"type":"ADDED","object":%s}' % body[:-depth])
    assert b"".join(indented(body).split()) == body
    assert len(indented(body)) < len(body) + 50_000


@pytest.mark.parametrize("text", ["", "]", "[", '"]', "\\", '\\"]', "}\\\\"])
@pytest.mark.parametrize("depth", [1, 39, 40, 41])
def test_depth_is_told_whatever_the_strings_hold(text, depth):
    value = text
    for level in range(depth):
        value = [text, value, text] if level % 2 else {text: value}
    body = json.dumps(value).encode()
    assert is_shallow(body) == (depth < 40) == (mask_deep_values(body)[0] == body)
