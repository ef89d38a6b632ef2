import codecs
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from cachesvc.config.errors import ConfigError
from cachesvc.inject.documents import Reader, dump
from tests.inject.manifests import ADDRESS, injected, injected_text, pod_of, workload

DEPLOYMENT = yaml.safe_dump(workload())
OTHERS = "# Notes\n---\n---  # empty\n# Source: a.yaml\n\n---\nkind:   Secret # why\ndata: {a: 0755}\n...\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_other_documents_stay_byte_for_byte_and_an_edited_one_keeps_its_heading(newline):
    last = "---\nkind: Secret\ntext: |\n  no line end"
    text = f"{OTHERS}---\n# Source: b.yaml\n{DEPLOYMENT}{last}".replace("\n", newline)
    result = injected_text(text)
    assert result.count("\n") == result.count(newline)
    result = result.replace(newline, "\n")
    assert result.startswith(OTHERS) and result.endswith(last)
    assert "---\n# Source: b.yaml\napiVersion: apps/v1\n" in result


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_byte_order_mark_changes_nothing(encoding):
    assert injected_text(DEPLOYMENT.encode(encoding)) == injected_text(DEPLOYMENT)


def test_byte_order_mark_of_a_later_file_is_skipped():
    result = injected_text(b"kind: Secret\n---\n" + codecs.BOM_UTF8 + DEPLOYMENT.encode())
    assert list(yaml.safe_load_all(result))[1:] == injected(workload())


def test_series_of_json_objects_becomes_yaml():
    data = {"emoji": "\U0001f600", "word": "on", "on": "0755", "lines": " a\n\tb\n\n", "<<": "~", "": ""}
    others = {"kind": "Other", "data": data, "values": [1, 2.5, 2**70, True, None, {}, []]}
    result = injected_text(json.dumps(others, indent="\t") + json.dumps(workload()))
    assert list(yaml.safe_load_all(result)) == [others, *injected(workload())]


def test_later_of_two_kinds_counts_as_when_a_template_lacks_a_separator():
    assert pod_of(list(yaml.safe_load_all(injected_text(f"kind: Service\n{DEPLOYMENT}")))[1])[
        "initContainers"
    ]


def test_edit_does_not_reach_through_an_alias():
    text = """
    apiVersion: v1
    kind: List
    items:
      - &first
        apiVersion: apps/v1
        kind: Deployment
        metadata: {name: a}
        spec: {template: {spec: {containers: [{name: manager, env: [{name: A, value: b}]}]}}}
      - {<<: *first, metadata: {name: b}}
    """
    for name, other in (("a", 1), ("b", 0)):
        items = list(yaml.safe_load_all(injected_text(text, only=[name])))[-1]["items"]
        assert items[other] == yaml.safe_load(text)["items"][other]
        assert pod_of(items[1 - other])["containers"][0]["env"] == [*ADDRESS, {"name": "A", "value": "b"}]


@given(
    st.text(" \n\t-:#'\"\\|>,[{!&*?=~0.eUé\U0001f600", max_size=12),
    st.sampled_from([None, "'", '"', "|", ">"]),
    st.booleans(),
)
def test_scalar_keeps_its_text_in_any_style(text, style, flow):
    data = {"key": text, text: [text]}
    written = yaml.safe_dump(data, default_style=style, default_flow_style=flow)
    assert yaml.load(dump(Reader(written).read()), yaml.CBaseLoader) == data


BOMB = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 50}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no workload"),
        (OTHERS, "has no workload"),
        ("a: b\n---\nc: d\n e: f\n", "line 4: not valid YAML"),
        ("name: {{ .Release.Name }}\n", "line 1: .* a template that was not rendered"),
        (f"{DEPLOYMENT}---\nError: a: b", "not valid YAML"),
        ("a: b\n---\njust words", "the document at line 3 is not a manifest"),
        ("[{}]", "is not a manifest"),
        ('{"kind": "Deployment"', "not valid YAML"),
        ("a: b\n--- c: d", "line 2"),
        ("a: &x b\n---\nc: *x", r"line 3: .*\*x has no whole anchor"),
        ("a: &x [*x]", "no whole anchor"),
        ("a: b\n---\nc:\n\td: e", "line 4: not valid YAML: a tab; indent with spaces"),
        ("a: b\n---\nkind: Service\nc: [\nd: e: f", "line 5: not valid YAML"),
        ("é: é\n---\né: éééé\na: b\x07\n\n", r"line 4: .*control characters .*U\+0007"),
        pytest.param(BOMB, "aliases expand", id="bomb"),
        pytest.param("a: " + "[" * 5000, "nest", id="deep"),
    ],
)
def test_bad_input_is_refused_with_its_cause(text, cause):
    with pytest.raises(ConfigError, match=cause):
        injected_text(text)
