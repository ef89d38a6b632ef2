"""A seeded history of other people's changes, under watch lag, handovers, and sidecars killed inside `done`.

Whatever is not a parent's own child stays as it was, and in the end each parent has exactly what it wants.
"""

import contextlib
import os
import signal

import pytest

from tests.integration.queues import apps
from tests.integration.queues.history import PARENTS, History, reconcile
from tests.support.hop import informer_watch
from tests.support.waiting import wait_until
from tests.support.workers import QueueClient

IS_LONG = os.environ.get("HYPOTHESIS_PROFILE") == "fuzz"
SEEDS, ROUNDS, LAG, PAUSE = (range(3), 8, 2.0, 0.3) if IS_LONG else ([0], 2, 0.15, 0.02)


@pytest.mark.parametrize("seed", SEEDS)
def test_only_a_parents_own_children_are_touched_and_all_converges(
    seed, api, hop, start_behind_hop, here, kinds, namespace, widgets, maps
):
    def start():
        return QueueClient(start_behind_hop(queues=[spec], allowWrites=True, wait=False), "q")

    def is_write(seen):
        return seen.method in ("PATCH", "DELETE") and seen.path.startswith(maps)

    def stop_inside_done(kills):
        """A write is with the apiserver or on its way there."""
        slow = hop.on(is_write, **{history.random.choice(["delay", "response_delay"]): 0.2})
        hop.requests[:] = [seen for seen in hop.requests if seen.open and not is_write(seen)]
        history.parents["new"] = history.create("new")
        wait_until(lambda: any(map(is_write, hop.requests)))
        leader = replicas.pop(0).sidecar
        if kills:
            os.kill(leader.process.pid, signal.SIGKILL)
        leader.stop()
        hop.rules.remove(slow)
        api.delete(f"{widgets}/{history.parents.pop('new')['metadata']['name']}").ok()
        if kills:  # In place of the 15 s that the Lease would take to run out.
            api.patch(lease, {"spec": {"holderIdentity": ""}}).ok()

    lease = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/lock"
    spec = {"name": "q", "for": here("widgets"), "children": [here("configmaps")], "maxBackoff": "500ms"}
    spec["lease"] = f"{namespace}/lock"
    hop.on(informer_watch, lag=LAG)
    replicas = [start(), start()]
    with contextlib.ExitStack() as stack:
        watches = [
            stack.enter_context(api.watch(f"{path}?watch=1&resourceVersion=0")) for path in (widgets, maps)
        ]
        history = History(seed, api, kinds, widgets, maps)
        codes = stack.enter_context(apps.working(lambda: replicas[0], reconcile))
        wait_until(history.has_converged)
        for number in range(ROUNDS):
            history.play_round(PAUSE)
            stop_inside_done(kills=number % 2)
            replicas += [start()] * (number < ROUNDS - 1)
        history.play_round(PAUSE)
        claimed = len(codes)
        wait_until(lambda: len(codes) >= claimed + len(PARENTS))
        for name in list(history.protected):
            history.release(name)
        wait_until(history.has_converged, timeout=60)
        assert not any(watch.ended for watch in watches)
    assert set(codes) <= {204, 410, 424}

    parents, children = ([event["object"] for event in watch.events] for watch in watches)
    assert all(each["status"]["uid"] == each["metadata"]["uid"] for each in parents if "status" in each)
    # No child passes from one parent to its namesake.
    owners = {
        (each["metadata"]["uid"], owner["uid"])
        for each in children
        for owner in each["metadata"].get("ownerReferences", ())
        if owner["kind"] == "Widget"
    }
    assert len(owners) == len(dict(owners))
