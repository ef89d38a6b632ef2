"""What a pod template says of itself: its containers, their user, their ports and its system."""

from collections.abc import Iterator

from cachesvc.inject.values import Fields, fields_at, integer_at, items_at, made_at, text_at

_OS_LABELS = ("kubernetes.io/os", "beta.kubernetes.io/os")


class Pod:
    def __init__(self, template: Fields) -> None:
        self.template = template
        self.spec = fields_at(template, "spec")
        self.containers = items_at(self.spec, "containers")
        self.init_containers = items_at(self.spec, "initContainers")
        self.volumes = items_at(self.spec, "volumes")
        # The controller is most likely the first.
        self.all_containers = self.containers + self.init_containers
        self.running_containers = [*self.containers, *filter(is_native_sidecar, self.init_containers)]
        self.context = fields_at(self.spec, "securityContext")
        self._contexts = [fields_at(each, "securityContext") for each in self.all_containers]

    @property
    def annotations(self) -> Fields:
        """Empty, and no part of the template, if it has none."""
        return fields_at(self.template, "metadata", "annotations")

    def annotate(self, key: str, value: str) -> None:
        made_at(self.template, "metadata", "annotations")[key] = value

    def shared_id(self, key: str) -> int | None:
        """The runAsUser or runAsGroup of all its containers, if that is one and the same."""
        pods = integer_at(self.context, key)
        ids = {pods if (own := integer_at(each, key)) is None else own for each in self._contexts}
        return ids.pop() if len(ids) == 1 else None

    def id_for_sidecar(self, key: str) -> int | None:
        """It follows the pod, whose policies and file owners then stay as they were."""
        return integer_at(self.context, key) if (shared := self.shared_id(key)) is None else shared

    @property
    def has_seccomp_profile(self) -> bool:
        return any(fields_at(each, "seccompProfile") for each in (self.context, *self._contexts))

    @property
    def runs_on_windows(self) -> bool:
        selected = (text_at(fields_at(self.spec, "nodeSelector"), label) for label in _OS_LABELS)
        affinity = fields_at(self.spec, "affinity", "nodeAffinity")
        required = fields_at(affinity, "requiredDuringSchedulingIgnoredDuringExecution")
        return "windows" in (text_at(fields_at(self.spec, "os"), "name"), *selected) or any(
            text_at(each, "key") in _OS_LABELS
            and (text_at(each, "operator"), each.get("values")) in (("In", ["windows"]), ("NotIn", ["linux"]))
            for term in items_at(required, "nodeSelectorTerms")
            for each in items_at(term, "matchExpressions")
        )

    @property
    def ports(self) -> set[int]:
        """Those that it declares or probes."""
        texts = (port for each in self.all_containers for port in _ports_of(each))
        return {int(port) for port in texts if port.isdecimal() and len(port) <= 5}


def is_native_sidecar(init_container: Fields) -> bool:
    return text_at(init_container, "restartPolicy") == "Always"


def _ports_of(container: Fields) -> Iterator[str]:
    yield from (text_at(port, "containerPort") for port in items_at(container, "ports"))
    for kind in ("startupProbe", "readinessProbe", "livenessProbe"):
        if probe := fields_at(container, kind):
            yield from (text_at(fields_at(probe, by), "port") for by in ("httpGet", "tcpSocket", "grpc"))
