"""Lets informers that reopen a quiet watch use a sibling's survey, so that thousands cost what a few do."""

from typing import NamedTuple

from cachesvc.informers.informer import Informer
from cachesvc.kube import Resource, Scope
from cachesvc.kube.encoding import WireFormat
from cachesvc.kube.fields import Field

# No etcd restore fits in this time. An upgrade that does is seen at the next reopening.
LIFETIME = 1.0


class _Survey(NamedTuple):
    began: float
    ended: float
    by: Scope
    cluster_version: int
    findings: tuple[bool, WireFormat, str] | None
    selectable: tuple[Field, ...]


class Surveys:
    def __init__(self) -> None:
        # By resource, and whether it was for metadata alone.
        self._latest: dict[tuple[Resource, bool], _Survey] = {}

    def note(self, informer: Informer, began: float, now: float, cluster_version: int) -> None:
        """The informer has just been told what its resource is."""
        survey = _Survey(
            began, now, informer.scope, cluster_version, _findings(informer), informer.fields.selectable
        )
        if began >= self._latest.get(_key(informer), survey).began:
            self._latest[_key(informer)] = survey

    def forget(self, informer: Informer) -> None:
        self._latest.pop(_key(informer), None)

    def vouch_for(self, informer: Informer, ended_at: float, now: float) -> int | None:
        """The cluster's version, if a survey that is no older than its own would be found nothing new."""
        survey = self._latest.get(_key(informer))
        if (
            survey
            and survey.by != informer.scope
            and survey.began > ended_at - LIFETIME
            # In an outage, the wait for a turn to connect can outlast a restore.
            and survey.ended > now - LIFETIME
            and survey.cluster_version >= informer.version
            and survey.findings == _findings(informer)
            and set(survey.selectable).issuperset(informer.fields.selectable)
        ):
            return survey.cluster_version
        return None


def _key(informer: Informer) -> tuple[Resource, bool]:
    return informer.scope.resource, informer.scope.metadata_only


def _findings(informer: Informer) -> tuple[bool, WireFormat, str] | None:
    schema = informer.schema
    return (schema.namespaced, schema.wire_format, schema.server_version) if schema else None
