import json
import re

from tests.support.by_hand import WEBSOCKET, ask, head
from tests.support.commands import cachesvc
from tests.support.waiting import wait_until

AGENT = 'a" code=200 \x9b2J\tb'


def test_each_request_gets_a_line_with_its_cache_status(start_sidecar, entry, configmaps):
    sidecar = start_sidecar(entry, args=["--log-format=json"], env={"CACHESVC_ACCESS_LOG": "true"})
    sidecar.get(f"{configmaps}/sample", {"Authorization": "Bearer a-secret"})
    sidecar.get(f"{configmaps}?limit=1")
    sidecar.post(configmaps, {})
    ask(sidecar, head("GET", f"{configmaps}?watch=1"))
    ask(sidecar, head("GET", f"{configmaps}?watch=true", WEBSOCKET))
    ask(sidecar, head("GET", configmaps, {"Padding": "a" * 70_000}))

    lines = [json.loads(line) for line in sidecar.log.splitlines()]
    requests = [line for line in lines if line["message"] == "request" and line["path"] != "/readyz"]
    assert [(it["method"], it["path"], it["code"], it["cacheStatus"]) for it in requests] == [
        ("GET", f"{configmaps}/sample", 401, "cachesvc; fwd=miss; detail=other-identity"),
        ("GET", f"{configmaps}?limit=1", 200, "cachesvc; hit"),
        ("POST", configmaps, 405, "cachesvc; detail=refused"),
        ("GET", f"{configmaps}?watch=1", 200, "cachesvc; hit"),
        ("GET", f"{configmaps}?watch=true", 101, "cachesvc; hit"),
        ("GET", configmaps, 431, "cachesvc; detail=refused"),
    ]
    assert "a-secret" not in sidecar.log


def test_text_of_a_client_stays_inside_its_field(start_sidecar, entry, configmaps):
    sidecar = start_sidecar(entry, args=["--access-log"])
    ask(sidecar, head("GET", f"{configmaps}/a%0Ab", {"User-Agent": AGENT}))
    line = wait_until(lambda: re.search(r".*a%0Ab.*", sidecar.log))[0]
    fields = {name: json.loads(value) for name, value in re.findall(r'(\w+)=("(?:[^"\\]|\\.)*"|\S+)', line)}
    assert line.isprintable()
    assert (fields["code"], fields["userAgent"]) == (404, AGENT.replace("\x9b", "\\x9b"))


def test_it_is_off_by_default_and_a_bad_variable_is_named(sidecar, configmaps, tmp_path):
    sidecar.get(f"{configmaps}/sample").ok()
    assert "/sample" not in sidecar.log
    done = cachesvc(tmp_path, "serve", CACHESVC_ACCESS_LOG="sometimes")
    assert (done.returncode, "CACHESVC_ACCESS_LOG" in done.stderr) == (2, True)
