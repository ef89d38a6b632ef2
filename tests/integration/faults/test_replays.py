import time

from tests.support.faults import refusal
from tests.support.hop import informer_watch
from tests.support.waiting import wait_until
from tests.support.watching import Collection


def test_age_includes_an_outage_until_its_events_have_come(api, hop, namespace, start_behind_hop):
    maps, sidecar = Collection(api, "v1/configmaps", namespace), start_behind_hop()
    informer = sidecar.add(maps.resource, namespace)
    outage = hop.on(informer_watch, answer=refusal(503))
    hop.cut()
    sidecar.wait_for(informer, state="disconnected")
    maps.create("missed")
    wait_until(lambda: int(sidecar.get(maps.path).ok().headers["Age"]) >= 2)

    outage.answer, outage.held = None, True
    sidecar.wait_for(informer, state="synced")
    stale, opened_at = sidecar.get(maps.path).ok(), max(it.at for it in hop.requests if informer_watch(it))
    assert stale.names == []
    # After 2 s of silence the sidecar takes the replay to be over, which a busy machine may outlast.
    assert int(stale.headers["Age"]) >= 2 or time.monotonic() - opened_at > 2

    outage.held = False
    wait_until(lambda: sidecar.get(maps.path).names == ["missed"])
