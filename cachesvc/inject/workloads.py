"""Finds the workloads in a stream of manifests, and gives each its sidecar and its ConfigMap."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cachesvc.config.errors import ConfigError, did_you_mean
from cachesvc.inject import documents
from cachesvc.inject.documents import Document
from cachesvc.inject.pod import add_sidecar
from cachesvc.inject.sidecar import CONFIG_KEY, NAME, Sidecar
from cachesvc.inject.values import Fields, fields_at, fields_of, text_at, value_of

_KINDS = ("Deployment", "StatefulSet", "DaemonSet")
_LONGEST_NAME = 253
_HOOK, _HOOK_WEIGHT = "helm.sh/hook", "helm.sh/hook-weight"
# With these, Helm makes and removes the ConfigMap when it does the workload.
_LIFECYCLE_ANNOTATIONS = (_HOOK, "helm.sh/hook-delete-policy", "helm.sh/resource-policy")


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


def inject(manifests: bytes, sidecar: Sidecar, only: Sequence[str] = ()) -> Injected:
    try:
        return _inject(documents.split(documents.decode(manifests)), sidecar, only)
    except RecursionError:
        raise ConfigError("nests too deeply") from None


def _inject(stream: list[Document], sidecar: Sidecar, only: Sequence[str]) -> Injected:
    objects = [each for document in stream for each in _objects(document, document.content)]
    workloads = _chosen(objects, only)
    notes, refusals = [], []
    for workload in workloads:
        title = f"{workload.kind} {'/'.join(filter(None, (workload.namespace, workload.name)))}".strip()
        try:
            notes += [f"{title}: {note}" for note in _edit(workload, objects, sidecar)]
        except ConfigError as error:
            refusals.append(f"{title}: {error}")
    if 0 < len(refusals) < len(workloads):
        refusals.append("to leave a workload out, name the others with --only")
    if refusals:
        raise ConfigError("\n".join(refusals))
    if len(accounts := dict.fromkeys(map(_account_name, workloads))) > 1:
        notes.append(
            f"the workloads run as {', '.join(accounts)}, and a pod whose account may not list and watch what"
            " the config names never becomes ready; grant each the roles, or choose with --only"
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


def _chosen(objects: Sequence[_Manifest], only: Sequence[str]) -> list[_Manifest]:
    workloads = [each for each in objects if each.api_version == "apps/v1" and each.kind in _KINDS]
    if not workloads:
        raise ConfigError("has no workload: no Deployment, StatefulSet or DaemonSet of apps/v1")
    names = list(dict.fromkeys(each.name for each in workloads))
    for name in only:
        if name not in names:
            hint = did_you_mean(name, names) or f"; there are {', '.join(names)}"
            raise ConfigError(f"has no workload named {name!r}, which --only asks for{hint}")
    return [each for each in workloads if not only or each.name in only]


def _edit(workload: _Manifest, objects: list[_Manifest], sidecar: Sidecar) -> list[str]:
    if not workload.name:
        raise ConfigError("has no metadata.name")
    template = fields_at(workload.content, "spec", "template")
    before = value_of(template)
    notes = add_sidecar(template, sidecar, _config_map_name(workload), _account(workload, objects))
    workload.document.edited |= template != before
    _put_config_map(workload, objects, sidecar.config_text)
    return notes


def _account_name(workload: _Manifest) -> str:
    spec = fields_at(workload.content, "spec", "template", "spec")
    return text_at(spec, "serviceAccountName") or text_at(spec, "serviceAccount") or "default"


def _account(workload: _Manifest, objects: Sequence[_Manifest]) -> Fields:
    accounts = _find(objects, "ServiceAccount", _account_name(workload))
    same = [each for each in accounts if each.namespace == workload.namespace]
    # A chart may write the release's namespace on one object and leave it off another.
    likely = [each for each in accounts if not (each.namespace and workload.namespace)]
    return next((each.content for each in reversed(same or likely)), {})


def _find(objects: Sequence[_Manifest], kind: str, name: str) -> list[_Manifest]:
    return [each for each in objects if (each.api_version, each.kind) == ("v1", kind) and each.name == name]


def _config_map_name(workload: _Manifest) -> str:
    """The workload's own, so that releases can share a namespace. It stays, so a new config is reloaded."""
    name, suffix = str(workload.name), f"-{workload.kind.lower()}-{NAME}"
    if len(name + suffix) > _LONGEST_NAME:
        suffix = hashlib.sha256(name.encode()).hexdigest()[:8] + suffix
    return name[: _LONGEST_NAME - len(suffix)] + suffix


def _put_config_map(workload: _Manifest, objects: list[_Manifest], config_text: str) -> None:
    name = _config_map_name(workload)
    found = [each for each in _find(objects, "ConfigMap", name) if each.namespace == workload.namespace]
    for earlier in found:
        if text_at(fields_at(earlier.content, "metadata", "labels"), NAME) != "config":
            raise ConfigError(f"its ConfigMap would replace another that is named {name}; rename that one")
        data = fields_at(earlier.content, "data")
        if data.get(CONFIG_KEY) != config_text:
            earlier.content["data"] = data | {CONFIG_KEY: value_of(config_text)}
            earlier.document.edited = True
    if not found:
        metadata = {
            "name": name,
            "namespace": workload.namespace,
            "labels": {NAME: "config"},
            "annotations": _lifecycle_of(workload),
        }
        content = fields_of({"apiVersion": "v1", "kind": "ConfigMap"})
        content["metadata"] = fields_of({key: value for key, value in metadata.items() if value})
        content["data"] = fields_of({CONFIG_KEY: config_text})
        workload.document.preceded_by.append(content)
        objects.append(_Manifest(workload.document, "v1", "ConfigMap", content))


def _lifecycle_of(workload: _Manifest) -> dict[str, object]:
    annotations = fields_at(workload.content, "metadata", "annotations")
    copied: dict[str, object] = {
        key: annotations[key] for key in _LIFECYCLE_ANNOTATIONS if key in annotations
    }
    if _HOOK in copied:
        weight = text_at(annotations, _HOOK_WEIGHT)
        copied[_HOOK_WEIGHT] = str((int(weight) if re.fullmatch(r"[-+]?[0-9]{1,18}", weight) else 0) - 1)
    return copied
