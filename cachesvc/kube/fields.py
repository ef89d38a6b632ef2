"""Field selectors, and the fields that the apiserver lets them name."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from cachesvc.kube.resources import Resource

NAME = "metadata.name"
NAMESPACE = "metadata.namespace"
OWNER = "metadata.ownerReferences.uid"

# One value, or several where the path crosses a list.
FieldValue = str | tuple[str, ...]

_PART = re.compile(r"(?:\\.?|[^\\,])+", re.DOTALL)
_TERM = re.compile(r"(.*?)(!=|==|=)(.*)", re.DOTALL)
_VALUE = re.compile(r"(?:\\[\\,=]|[^\\,=])*")


class Term(NamedTuple):
    path: str
    value: str
    negated: bool = False

    def accepts(self, actual: FieldValue) -> bool:
        return (self.value == actual if isinstance(actual, str) else self.value in actual) != self.negated

    def __str__(self) -> str:
        escaped = re.sub(r"[\\,=]", r"\\\g<0>", self.value)
        return f"{self.path}{'!=' if self.negated else '='}{escaped}"


def parse_fields(text: str) -> tuple[Term, ...]:
    """The terms, sorted and without repeats. Raises ValueError."""
    terms = set()
    for part in _PART.findall(text):
        term = _TERM.fullmatch(part)
        if not term or not _VALUE.fullmatch(term[3]):
            raise ValueError(f"{part!r} is not a field selector term; write it like spec.nodeName=node-1")
        terms.add(Term(term[1], re.sub(r"\\(.)", r"\1", term[3]), negated=term[2] == "!="))
    return tuple(sorted(terms))


def implies(given: Iterable[Term], wanted: Term) -> bool:
    """For the apiserver's own fields, which have one value each."""
    return any(
        term == wanted or (term.path == wanted.path and not term.negated and wanted.accepts(term.value))
        for term in given
    )


class Field(NamedTuple):
    """A selectable field: where its value lies, if not at `path`, and what it is when unset."""

    path: str
    unset: str = ""
    source: str = ""


def _strings(paths: str) -> tuple[Field, ...]:
    return tuple(Field(path) for path in paths.split())


# A selector on any other field is forwarded, so leaving one out costs speed and never correctness.
_SELECTABLE: dict[str, tuple[Field, ...]] = {
    "v1/pods": (
        *_strings("spec.nodeName spec.restartPolicy spec.schedulerName spec.serviceAccountName"),
        *_strings("status.phase status.podIP status.nominatedNodeName"),
        Field("spec.hostNetwork", "false"),
    ),
    "v1/events": (
        *_strings("involvedObject.kind involvedObject.namespace involvedObject.name involvedObject.uid"),
        *_strings("involvedObject.apiVersion involvedObject.resourceVersion involvedObject.fieldPath"),
        *_strings("reason reportingComponent type"),
    ),
    "v1/secrets": _strings("type"),
    "v1/namespaces": _strings("status.phase"),
    "v1/nodes": (Field("spec.unschedulable", "false"),),
    "v1/replicationcontrollers": (Field("status.replicas", "0"),),
    "v1/services": _strings("spec.clusterIP spec.type"),
    "batch/v1/jobs": (Field("status.successful", "0", source="status.succeeded"),),
    "certificates.k8s.io/v1/certificatesigningrequests": _strings("spec.signerName"),
    "certificates.k8s.io/v1/clustertrustbundles": _strings("spec.signerName"),
    "resource.k8s.io/v1/resourceslices": _strings("spec.nodeName spec.driver"),
}

# The minor version of Kubernetes from which a resource's fields above are selectable.
SELECTABLE_SINCE = {Resource("", "v1", "services"): 31}
# The paths that a CRD can list under `selectableFields`.
CUSTOM_PATH = re.compile(r"(?!metadata\.)[-\w/]{1,100}(?:\.[-\w/]{1,100}){0,15}", re.ASCII)


def selectable_fields(resource: Resource) -> tuple[Field, ...]:
    return _SELECTABLE.get(str(resource), ())


def is_selectable(resource: Resource, path: str) -> bool:
    return path in (NAME, NAMESPACE) or any(field.path == path for field in selectable_fields(resource))
