"""Records what a client is about to be shown, so that no later read takes it back."""

from cachesvc import clock
from cachesvc.informers.fences import Subject
from cachesvc.informers.observing import observe
from cachesvc.informers.registry import Registry
from cachesvc.kube.outcomes import Observation
from cachesvc.kube.resources import Resource


def record(registry: Registry, resource: Resource, observation: Observation | None) -> None:
    if observation is not None:
        now = clock.now()
        for informer in registry.routes.concerned_by(resource):
            observe(informer, resource, observation, now)


def record_lookup(
    registry: Registry, resource: Resource, subject: Subject, began: float, seen: Observation
) -> None:
    """A consistent list by name also answers every earlier doubt about that object."""
    for informer in registry.routes.concerned_by(resource):
        informer.fences.settle(subject, began)
    record(registry, resource, seen)
