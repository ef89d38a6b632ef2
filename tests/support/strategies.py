"""Hypothesis strategies over a small world, so that selectors and objects often meet."""

import json

from hypothesis import strategies as st

KEYS = st.sampled_from(["a", "b", "example.com/c"])
VALUES = st.sampled_from(["", "1", "5", "10", "x", "in"])
NAMESPACES = st.sampled_from(["a", "a-b", "b"])
NAMES = st.sampled_from(["p", "q", "r"])
NODES = st.sampled_from(["", "n1", "n2"])
LABELS = st.dictionaries(KEYS, VALUES, max_size=3)
_FIELDS = (
    st.tuples(st.just("spec.nodeName"), NODES)
    | st.tuples(st.just("metadata.name"), NAMES)
    | st.tuples(st.just("metadata.namespace"), NAMESPACES)
)


@st.composite
def label_requirements(draw):
    """A requirement's text, and its meaning as the Kubernetes documentation gives it."""
    key, value, values = draw(KEYS), draw(VALUES), draw(st.lists(VALUES, min_size=1, max_size=3))
    bound, space = draw(st.sampled_from([1, 5, 9])), draw(st.sampled_from(["", " "]))
    listed = f",{space}".join(values)
    choices = [
        (f"{key}{space}={space}{value}", lambda labels: labels.get(key) == value),
        (f"{key}=={value}", lambda labels: labels.get(key) == value),
        (f"{key}{space}!={value}", lambda labels: labels.get(key) != value),
        (f"{key} in{space}({listed})", lambda labels: labels.get(key) in values),
        (f"{key} notin{space}({listed})", lambda labels: labels.get(key) not in values),
        (key, lambda labels: key in labels),
        (f"!{space}{key}", lambda labels: key not in labels),
        (f"{key}>{bound}", lambda labels: labels.get(key, "").isdigit() and int(labels[key]) > bound),
        (f"{key}<{bound}", lambda labels: labels.get(key, "").isdigit() and int(labels[key]) < bound),
    ]
    # By number: to sample these, Hypothesis would read each lambda's source at every draw.
    return choices[draw(st.integers(0, len(choices) - 1))]


@st.composite
def field_terms(draw):
    """A term's text, and its meaning for a pod."""
    path, value = draw(_FIELDS)
    operator = draw(st.sampled_from(["=", "==", "!="]))
    section, name = path.split(".")
    return f"{path}{operator}{value}", lambda pod: (pod[section].get(name, "") == value) != (operator == "!=")


@st.composite
def pod_selectors(draw):
    """Namespace, label selector, field selector, and their joint meaning for a pod."""
    namespace = draw(st.just("") | NAMESPACES)
    labels, fields = (
        draw(st.lists(label_requirements(), max_size=2)),
        draw(st.lists(field_terms(), max_size=2)),
    )

    def matches(pod):
        return (
            namespace in ("", pod["metadata"]["namespace"])
            and all(meaning(pod["metadata"]["labels"]) for _, meaning in labels)
            and all(meaning(pod) for _, meaning in fields)
        )

    return namespace, ",".join(text for text, _ in labels), ",".join(text for text, _ in fields), matches


def pod_at(namespace, name, version, labels=None, node="", uid="u", **metadata):
    metadata |= {"name": name, "namespace": namespace, "uid": uid, "resourceVersion": str(version)}
    return {"metadata": metadata | {"labels": labels or {}}, "spec": {"nodeName": node} if node else {}}


def encoded(value):
    return json.dumps(value, separators=(",", ":")).encode()
