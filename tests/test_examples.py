"""What the docs promise of examples/sites, as far as it needs no cluster."""

import subprocess
import sys
from pathlib import Path

import pytest

SITES = Path(__file__).parent.parent / "examples" / "sites"


@pytest.mark.parametrize("language", ["py", "mjs"])
def test_at_most_20_lines_are_not_the_operators_own_logic(language):
    lines = map(str.strip, (SITES / f"worker.{language}").read_text().splitlines())
    assert len([line for line in lines if line and not line.startswith(("#", "//", '"""'))]) <= 20
    # The logic is not counted, so none of the loop may hide there.
    assert "/cachesvc/" not in (SITES / f"sites.{language}").read_text()


def test_its_unit_tests_pass_with_the_standard_library_alone():
    subprocess.run([sys.executable, "-ES", SITES / "test_reconcile.py"], check=True, timeout=60)
