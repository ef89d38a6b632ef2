import shutil
from pathlib import Path

import pytest
import yaml

MONITORING = Path(__file__).parents[2] / "manifests" / "monitoring"


@pytest.fixture(scope="session", autouse=True)
def prometheus_is_installed():
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        pytest.fail("these tests need prometheus and promtool on PATH, as from Debian's prometheus package")


@pytest.fixture(scope="session")
def manifest():
    """Reads a file of manifests/monitoring."""
    return lambda name: yaml.safe_load((MONITORING / name).read_text())


@pytest.fixture(scope="session")
def rule_file(manifest, tmp_path_factory):
    """A PrometheusRule's spec is a rule file."""
    path = tmp_path_factory.mktemp("rules") / "rules.yaml"
    path.write_text(yaml.safe_dump(manifest("rules.yaml")["spec"]))
    return path


@pytest.fixture(scope="session")
def rules(manifest):
    return [rule for group in manifest("rules.yaml")["spec"]["groups"] for rule in group["rules"]]
