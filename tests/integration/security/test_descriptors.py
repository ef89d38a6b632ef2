import contextlib
import resource

import pytest

from tests.support.by_hand import WEBSOCKET, Wire, ask, head, refusal
from tests.support.waiting import wait_until

LIMIT = 160


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can limit another process")
def test_last_descriptors_are_kept_for_refusals_and_probes(start_sidecar, entry, configmaps):
    sidecar = start_sidecar(entry)
    resource.prlimit(sidecar.process.pid, resource.RLIMIT_NOFILE, (LIMIT, LIMIT))
    watch = head("GET", f"{configmaps}?watch=1")

    def is_shortage(response):
        return refusal(response) == 503 and "out of file descriptors" in response.json["message"]

    with contextlib.ExitStack() as stack:

        def connect():
            return stack.enter_context(Wire(sidecar))

        early = [connect() for _ in range(40)]
        answers = [connect().send(watch).response() for _ in range(LIMIT)]
        refused = [each for each in answers if each.status != 200]
        assert 0 < len(refused) < LIMIT
        assert all(is_shortage(each) and each.headers["Retry-After"] == "1" for each in refused)
        assert is_shortage(ask(sidecar, head("GET", f"{configmaps}?watch=1", WEBSOCKET)))

        # Neither forwarded watches nor silent connections can take the rest.
        live = head("GET", f"/cachesvc/live{configmaps}?watch=1")
        assert is_shortage([wire.send(live).response() for wire in early][-1])
        silent = [connect() for _ in range(100)]
        assert sidecar.get("/livez").body == b"ok"
        assert is_shortage(silent[0].response())
        assert early[-1].send(head("GET", configmaps)).response().outcome == "hit"
        assert sidecar.informers()[0]["watchers"] == LIMIT - len(refused)
    assert 1 <= sidecar.log.count(f"out of file descriptors (its limit is {LIMIT})") < 5
    wait_until(lambda: sidecar.get(configmaps).ok())
