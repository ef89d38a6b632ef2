"""Kubernetes API semantics as pure functions and values. The names here are used throughout."""

from cachesvc.kube.negotiation import Form
from cachesvc.kube.objects import MalformedError
from cachesvc.kube.reasons import Reason
from cachesvc.kube.request import Read, Verb
from cachesvc.kube.resources import Resource
from cachesvc.kube.scope import Scope, Selector
from cachesvc.kube.status import Status

__all__ = ["Form", "MalformedError", "Read", "Reason", "Resource", "Scope", "Selector", "Status", "Verb"]
