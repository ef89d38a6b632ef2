"""An informer that is removed leaves nothing behind."""

import base64
import random
import sys

import pytest

from tests.support.managed import INFORMERS
from tests.support.objects import configmap
from tests.support.waiting import wait_until

# It cannot be compressed, so leaked stores would hold 28 MiB. The allocator alone keeps about 6.
PAYLOAD = base64.b64encode(random.Random(4).randbytes(192 << 10)).decode()


@pytest.mark.skipif(sys.platform != "linux", reason="the process metrics come from /proc")
def test_adding_and_removing_200_times_leaks_nothing(api, start_sidecar, namespace, maps, upstream_watches):
    api.post(maps, configmap("a", data={"payload": PAYLOAD})).ok()
    sidecar = start_sidecar()

    def cycle(n):
        entry = {"resource": "v1/configmaps", "namespaces": [namespace], "labelSelector": f"round!={n}"}
        (informer,) = sidecar.post(f"{INFORMERS}?holder=h{n}", entry).ok().json["items"]
        with sidecar.watch(f"{maps}?watch=1&labelSelector=round!={n}") as watch:
            # Every fourth goes while it is still loading.
            if n % 4:
                watch.wait_for(1)
            sidecar.delete(f"{INFORMERS}/{informer['id']}?holder=h{n}").ok()
            assert watch.wait_for_end() == "clean"

    def series():
        # A request that is cancelled adds the one series for the code `error`.
        return {(s.name, *s.labels.items()) for s in sidecar.samples() if s.labels.get("code") != "error"}

    sockets, tasks = sidecar.metric("process_open_fds"), sidecar.metric("cachesvc_tasks")
    for n in range(20):
        cycle(n)
    known_series, memory = series(), sidecar.metric("process_resident_memory_bytes")
    for n in range(20, 220):
        cycle(n)

    growth = sidecar.metric("process_resident_memory_bytes") - memory
    print(f"resident memory grew by {growth / 2**20:.1f} MiB")
    assert growth < 16 << 20
    assert series() == known_series
    wait_until(lambda: sidecar.metric("process_open_fds") <= sockets)
    wait_until(lambda: sidecar.metric("cachesvc_tasks") <= tasks)
    wait_until(lambda: upstream_watches() == [])
