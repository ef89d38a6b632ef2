"""Secrets stay out of what the sidecar writes, and a client's text stays text."""

import base64
import json
import re
from urllib.parse import quote

import pytest

from tests.support.by_hand import WEBSOCKET, ask, head
from tests.support.hop import informer_watch
from tests.support.identities import bearer
from tests.support.waiting import wait_until

CONTENT = base64.b64encode(b"content of a secret").decode()
CALLERS_TOKEN = "token-of-a-caller"
FORGERY = "a\r\nForged: yes\x1b[2J\u2028"


def test_no_token_or_object_reaches_logs_metrics_or_disk(start_behind_hop, hop, cluster, namespace, tmp_path):
    secrets, temp = f"/api/v1/namespaces/{namespace}/secrets", tmp_path / "temp"
    temp.mkdir()
    sidecar = start_behind_hop(
        {"resource": "v1/secrets", "namespaces": [namespace]},
        allowWrites=True,
        args=["--log-level", "debug"],
        env={"TMPDIR": str(temp)},
    )

    def create(name):
        version = sidecar.post(secrets, {"metadata": {"name": name}, "data": {"a": CONTENT}}).ok().version
        sidecar.catch_up(secrets, version)

    create("a")
    for headers in ({}, bearer(cluster.token), bearer(CALLERS_TOKEN)):
        for path in (secrets, f"{secrets}/a", f"{secrets}/absent", f"/cachesvc/live{secrets}/a"):
            sidecar.get(path, headers)
        ask(sidecar, head("GET", f"{secrets}?watch=1", WEBSOCKET | headers))
        ask(sidecar, head("GET", secrets, headers | {"Bad Name": CONTENT}))
        sidecar.post(secrets, f'{{"data": "{CONTENT}'.encode(), headers)
    sidecar.post("/cachesvc/v1/informers", {"data": CONTENT})

    # Parsers like to quote what they could not read.
    hop.on(informer_watch, times=1, edit=lambda line: line.replace(b'"data":', b'"data"'))
    hop.on(informer_watch, times=1, answer=(500, {}, f"{cluster.token} {CONTENT}".encode()))
    hop.go_down()
    hop.come_up()
    wait_until(lambda: hop.rules[0].times == 0)
    create("b")
    assert hop.rules[1].times == 0

    pages = ("/metrics", "/readyz", "/cachesvc/v1/informers", "/cachesvc/v1/misses")
    shown = [sidecar.get(path).ok().body.decode() for path in pages]
    files = [path for path in sidecar.config_file.parent.rglob("*") if path.is_file()]
    assert sidecar.process.log in files
    for text in [*shown, *(path.read_text() for path in files)]:
        assert [each for each in (cluster.token, CALLERS_TOKEN, CONTENT) if each in text] == []
    assert list(temp.iterdir()) == []


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_clients_text_cannot_forge_a_log_line_or_a_header(start_sidecar, entry, configmaps, log_format):
    sidecar = start_sidecar(entry, args=["--log-format", log_format, "--log-level", "debug"])
    text = quote(FORGERY, safe="")
    responses = [
        sidecar.delete(f"{configmaps}/{text}"),
        sidecar.get(f"{configmaps}/{text}"),
        sidecar.get(f"{configmaps}?labelSelector={text}&fieldSelector={text}&continue={text}"),
        sidecar.get(f"/cachesvc/v1/informers/{text}"),
        sidecar.post(
            "/cachesvc/v1/informers",
            entry | {"resource": "v1/pods", "fieldSelector": f"spec.nodeName={FORGERY}"},
        ),
    ]
    assert [each.status for each in responses if each.status >= 500 or "Forged" in each.headers] == []
    wait_until(lambda: all(informer["state"] == "synced" for informer in sidecar.informers()))
    assert all(sample.name.startswith(("cachesvc_", "process_")) for sample in sidecar.samples())

    lines = sidecar.log.splitlines()
    assert any("Forged" in line for line in lines)
    for line in lines:
        assert line.isprintable()
        assert re.match(r"\d{4}-\d\d-\d\dT", json.loads(line)["time"] if log_format == "json" else line)
