"""The rules, on made-up series that last as long as an alert takes to fire."""

import shutil
import subprocess
from pathlib import Path

import yaml

CASES = Path(__file__).with_name("rule_cases.yaml")


def promtool(*args):
    done = subprocess.run(["promtool", *args], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_rules_are_valid(rule_file):
    promtool("check", "rules", "--lint-fatal", rule_file)


def test_rules_record_and_fire_as_the_cases_expect(rule_file):
    promtool("test", "rules", shutil.copy(CASES, rule_file.parent))


def test_every_alert_has_a_case_in_which_it_fires(rules):
    checks = [
        c for case in yaml.safe_load(CASES.read_text())["tests"] for c in case.get("alert_rule_test", ())
    ]
    fired = {check["alertname"] for check in checks if check.get("exp_alerts")}
    assert fired == {rule["alert"] for rule in rules if "alert" in rule}
