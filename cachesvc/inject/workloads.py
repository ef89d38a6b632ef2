"""Finds the workloads in a stream of manifests, and gives each its sidecar and its ConfigMap."""

import base64
import contextlib
import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from cachesvc.config.errors import ConfigError, did_you_mean
from cachesvc.inject import documents
from cachesvc.inject.documents import Document
from cachesvc.inject.pod import Pod
from cachesvc.inject.sidecar import CONFIG_KEY, NAME, Sidecar, add_sidecar
from cachesvc.inject.values import Fields, as_read, fields_at, named, text_at

_USUAL_KINDS = ("Deployment", "StatefulSet", "DaemonSet")
_REFERENCED_KINDS = ("ServiceAccount", "ConfigMap", "Secret")
_TEMPLATE_PATHS = {("v1", "Pod"): (), ("batch/v1", "CronJob"): ("spec", "jobTemplate", "spec", "template")}
_LONGEST_NAME = 253
_MOST_NAMED = 20
_HOOK, _HOOK_WEIGHT = "helm.sh/hook", "helm.sh/hook-weight"
# With these, Helm or Argo CD makes and removes the ConfigMap when it does the workload.
_LIFECYCLE_ANNOTATIONS = (
    *(_HOOK, "helm.sh/hook-delete-policy", "helm.sh/resource-policy"),
    *("argocd.argoproj.io/hook", "argocd.argoproj.io/hook-delete-policy", "argocd.argoproj.io/sync-wave"),
)


class Injected(NamedTuple):
    text: str
    notes: list[str]


class _Manifest(NamedTuple):
    document: Document
    api_version: str
    kind: str
    content: Fields

    @property
    def name(self) -> str:
        return text_at(fields_at(self.content, "metadata"), "name")

    @property
    def namespace(self) -> str:
        return text_at(fields_at(self.content, "metadata"), "namespace")

    @property
    def template_path(self) -> tuple[str, ...]:
        return _TEMPLATE_PATHS.get((self.api_version, self.kind), ("spec", "template"))

    @property
    def is_usual_workload(self) -> bool:
        return self.api_version == "apps/v1" and self.kind in _USUAL_KINDS

    @property
    def has_pod(self) -> bool:
        """Another kind may have anything at that path."""
        value: Any = self.content
        for key in (*self.template_path, "spec", "containers"):
            value = value.get(key) if isinstance(value, dict) else None
        return isinstance(value, list)


class _References:
    """The stream's objects to which a pod may refer."""

    def __init__(self, objects: Iterable[_Manifest]) -> None:
        # By kind and name, and then by namespace.
        self._found: dict[tuple[str, str], dict[str, list[_Manifest]]] = defaultdict(dict)
        # Thousands of pods may share one large source.
        self.data_of = functools.cache(self._data_of)
        for each in objects:
            if each.api_version == "v1" and each.kind in _REFERENCED_KINDS:
                self.all_in(each.namespace, each.kind, each.name).append(each)

    def all_in(self, namespace: str, kind: str, name: str) -> list[_Manifest]:
        """For the caller to add to."""
        return self._found[kind, name].setdefault(namespace, [])

    def likeliest(self, namespace: str, kind: str, name: str) -> Fields:
        """A chart may write the release's namespace on one object and leave it off another."""
        by_namespace = self._found[kind, name]
        other = "" if namespace else next(reversed(by_namespace), "")
        found = by_namespace.get(namespace) or by_namespace.get(other)
        return found[-1].content if found else {}

    def _data_of(self, namespace: str, kind: str, name: str) -> dict[str, str]:
        source = self.likeliest(namespace, kind, name)
        data, plain = fields_at(source, "data"), fields_at(source, "stringData")
        texts = {key: text_at(data, key) for key in data}
        for key, text in texts.items() if kind == "Secret" else ():
            # It may be a placeholder that a later step fills in.
            with contextlib.suppress(ValueError):
                texts[key] = base64.b64decode(text).decode()
        return texts | {key: text_at(plain, key) for key in plain}


def inject(manifests: bytes, sidecar: Sidecar, only: Sequence[str] = ()) -> Injected:
    try:
        return _inject(documents.split(documents.decode(manifests), _may_matter), sidecar, only)
    except RecursionError:
        raise ConfigError("nests too deeply") from None


def _may_matter(kind: str, text: str) -> bool:
    """Most of a large stream is CRDs, whose schemas may well describe containers."""
    has_pod = kind != "CustomResourceDefinition" and "containers" in text
    return has_pod or kind in (*_USUAL_KINDS, *_REFERENCED_KINDS) or kind.endswith("List")


def _inject(stream: list[Document], sidecar: Sidecar, only: Sequence[str]) -> Injected:
    objects = [each for document in stream for each in _objects(document, document.content)]
    workloads, notes = _chosen(objects, only)
    references = _References(objects)
    refusals = []
    for workload in workloads:
        title = f"{workload.kind} {'/'.join(filter(None, (workload.namespace, workload.name)))}".strip()
        try:
            notes += [f"{title}: {note}" for note in _edit(workload, references, sidecar)]
        except ConfigError as error:
            refusals.append(f"{title}: {error}")
    if 0 < len(refusals) < len(workloads):
        refusals.append("to leave a workload out, name the others with --only")
    if refusals:
        raise ConfigError("\n".join(refusals))
    if len(accounts := dict.fromkeys(map(_account_name, workloads))) > 1:
        notes.append(
            f"the workloads run as {_listed(accounts)}, and a sidecar caches only what its account may list"
            " and watch; grant each the roles, or choose with --only"
        )
    return Injected(documents.join(stream), notes)


def _objects(document: Document, content: Fields, version: str = "", kind: str = "") -> Iterator[_Manifest]:
    """The items of a DeploymentList may leave out their apiVersion and kind."""
    version, kind = text_at(content, "apiVersion") or version, text_at(content, "kind") or kind
    if kind.endswith("List") and isinstance(items := content.get("items"), list):
        for item in items:
            if isinstance(item, dict):
                yield from _objects(document, item, version, kind.removesuffix("List"))
    else:
        yield _Manifest(document, version, kind, content)


def _chosen(objects: Sequence[_Manifest], only: Sequence[str]) -> tuple[list[_Manifest], list[str]]:
    """Also a note about those that it passes over unasked."""
    workloads = [each for each in objects if each.is_usual_workload or each.has_pod]
    if only:
        return _named(workloads, only), []
    usual = [each for each in workloads if each.is_usual_workload]
    others = _listed(f"{each.kind}/{each.name}" for each in workloads if not each.is_usual_workload)
    notes = [f"skipped {others}: such kinds get the sidecar only when --only names them"] if others else []
    if not usual:
        raise ConfigError(
            "; ".join(["has no workload: no Deployment, StatefulSet or DaemonSet of apps/v1", *notes])
        )
    return usual, notes


def _named(workloads: Sequence[_Manifest], only: Sequence[str]) -> list[_Manifest]:
    """By NAME or KIND/NAME."""
    asked = {name.lower(): name for name in only}
    spellings = [{each.name.lower(), f"{each.kind}/{each.name}".lower()} for each in workloads]
    known = set[str]().union(*spellings)
    for name in (name for spelling, name in asked.items() if spelling not in known):
        names = dict.fromkeys(each.name for each in workloads)
        hint = did_you_mean(name, known) or f"; there are {_listed(names) or 'none'}"
        raise ConfigError(f"has no workload named {name!r}, which --only asks for{hint}")
    return [each for each, its in zip(workloads, spellings, strict=True) if its & asked.keys()]


def _listed(names: Iterable[str]) -> str:
    every = list(names)
    more = f" and {len(every) - _MOST_NAMED} more" if len(every) > _MOST_NAMED else ""
    return ", ".join(every[:_MOST_NAMED]) + more


def _edit(workload: _Manifest, references: _References, sidecar: Sidecar) -> list[str]:
    if not workload.name:
        raise ConfigError("has no metadata.name")
    pod, config_map = Pod(fields_at(workload.content, *workload.template_path)), _config_map_name(workload)
    account = references.likeliest(workload.namespace, "ServiceAccount", _account_name(workload))
    # Only a second run can leave it as it is.
    before = as_read(pod.template) if named(pod.init_containers, NAME) else None
    data_of = functools.partial(references.data_of, workload.namespace)
    notes = add_sidecar(pod, sidecar, config_map, account, data_of)
    workload.document.edited |= before is None or as_read(pod.template) != before
    _put_config_map(workload, config_map, references, sidecar.config_text)
    return notes


def _account_name(workload: _Manifest) -> str:
    spec = fields_at(workload.content, *workload.template_path, "spec")
    return text_at(spec, "serviceAccountName") or text_at(spec, "serviceAccount") or "default"


def _config_map_name(workload: _Manifest) -> str:
    """The workload's own, so that releases can share a namespace. It stays, so a new config is reloaded."""
    name, suffix = str(workload.name), f"-{workload.kind.lower()}-{NAME}"
    if len(name + suffix) > _LONGEST_NAME:
        suffix = hashlib.sha256(name.encode()).hexdigest()[:8] + suffix
    return name[: _LONGEST_NAME - len(suffix)] + suffix


def _put_config_map(workload: _Manifest, name: str, references: _References, config_text: str) -> None:
    found = references.all_in(workload.namespace, "ConfigMap", name)
    for earlier in found:
        if text_at(fields_at(earlier.content, "metadata", "labels"), NAME) != "config":
            raise ConfigError(f"its ConfigMap would replace another that is named {name}; rename that one")
        data = fields_at(earlier.content, "data")
        if data.get(CONFIG_KEY) != config_text:
            earlier.content["data"] = data | {CONFIG_KEY: config_text}
            earlier.document.edited = True
    if not found:
        given = {
            "namespace": workload.namespace,
            "labels": {NAME: "config"},
            "annotations": _lifecycle_of(workload),
        }
        metadata = {"name": name} | {key: value for key, value in given.items() if value}
        content = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": metadata,
            "data": {CONFIG_KEY: config_text},
        }
        workload.document.preceded_by.append(content)
        found.append(_Manifest(workload.document, "v1", "ConfigMap", content))


def _lifecycle_of(workload: _Manifest) -> Fields:
    annotations = fields_at(workload.content, "metadata", "annotations")
    copied = {key: annotations[key] for key in _LIFECYCLE_ANNOTATIONS if key in annotations}
    if _HOOK in copied:
        weight = text_at(annotations, _HOOK_WEIGHT)
        copied[_HOOK_WEIGHT] = str((int(weight) if re.fullmatch(r"[-+]?[0-9]{1,18}", weight) else 0) - 1)
    return copied
