import contextlib

import pytest
import yaml

from examples.interop.controllers import EXAMPLES
from examples.interop.greetings import Greetings
from examples.interop.pod import Pod
from tests.support.objects import install_crd

pytest_plugins = ["tests.conftest"]


@pytest.fixture(scope="session")
def crd(api):
    install_crd(api, yaml.safe_load((EXAMPLES / "crd.yaml").read_text()))


@pytest.fixture
def greetings(crd, api, namespace):
    greetings = Greetings(api, namespace)
    yield greetings
    # The controllers watch every namespace, so leftovers would count in the next test's metrics.
    greetings.clear()


@pytest.fixture
def config():
    return "cachesvc.yaml"


@pytest.fixture
def pod(greetings, tmp_path, cluster, namespace, config):
    with contextlib.closing(Pod(tmp_path, cluster, namespace, config)) as pod:
        pod.start_sidecar()
        yield pod
    assert not any("Traceback" in sidecar.log for sidecar in pod.sidecars)
