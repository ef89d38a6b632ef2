"""The amounts. tests/integration/deploying/test_admission.py asks the apiserver what it makes of them."""

from dataclasses import replace

import pytest

from cachesvc.config.errors import ConfigError
from cachesvc.inject.resources import parse_choice
from tests.inject.manifests import SIDECAR, container, injected, injected_pod, pod_of, sidecar_of, workload


def amounts(requests=(), limits=()):
    """Each is (cpu, memory)."""
    sections = {"requests": requests, "limits": limits}
    named = {name: dict(zip(("cpu", "memory"), each, strict=False)) for name, each in sections.items()}
    return {name: {key: it for key, it in each.items() if it} for name, each in named.items() if each}


def choosing(**flags):
    return replace(SIDECAR, resources={name: parse_choice(name, text, name) for name, text in flags.items()})


@pytest.mark.parametrize(
    ("controller", "sidecar"),
    [
        ({}, None),
        (amounts(["10m", "64Mi"], [None, "1Gi"]), amounts(["50m", "112Mi"], [None, "256Mi"])),
        (amounts([2, "1e9"]), amounts(["100m", "112Mi"], [None, "256Mi"])),
        (amounts([0.1, "1Gi"], [4, "2Gi"]), amounts(["100m", "128Mi"], ["500m", "256Mi"])),
        (amounts(limits=["20m", "1G"]), amounts(["100m", "256Mi"], ["100m", "256Mi"])),
    ],
)
def test_sidecars_resources_take_the_shape_of_the_controllers(controller, sidecar):
    assert sidecar_of(injected_pod(containers=[container(resources=controller)])).get("resources") == sidecar


def test_max_memory_of_the_config_file_sets_the_limit():
    manifest = workload(containers=[container(resources=amounts(["10m", "64Mi"]))])
    pod = pod_of(injected(manifest, sidecar=replace(SIDECAR, max_memory=900 << 20))[-1])
    assert sidecar_of(pod)["resources"]["limits"] == {"memory": "1000Mi"}
    with pytest.raises(ConfigError, match="less than maxMemory"):
        injected(manifest, sidecar=replace(choosing(memory="512Mi"), max_memory=900 << 20))


def test_flags_override_and_a_later_run_keeps_them_and_raises_the_pods_own_once():
    first = injected(
        workload(resources=amounts(limits=[1, "1Gi"])), sidecar=choosing(cpu="0.2", memory="1Gi")
    )
    assert injected(*first) == first
    pod = pod_of(injected(*first, sidecar=choosing(memory="300Mi"))[-1])
    assert sidecar_of(pod)["resources"] == amounts(["200m", "300Mi"], ["200m", "300Mi"])
    assert pod["resources"] == amounts(["1200m", "1324Mi"], ["1200m", "1324Mi"])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"memory": "512m"}, "512m is less than 64Mi"),
        ({"cpu": "0"}, "0 is less than 1m"),
        *(({"memory": text}, "is not a quantity") for text in ("1GB", "", ".", "-1", "1e999999999")),
    ],
)
def test_mistaken_flag_is_refused(flags, cause):
    with pytest.raises(ConfigError, match=cause):
        choosing(**flags)


def test_number_may_group_its_digits():
    assert parse_choice("memory", "1_000_000_000", "memory") == 10**9
