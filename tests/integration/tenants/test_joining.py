"""What a client may write while a namespace joins or leaves, and where it may resume after a restart."""

import os
import signal
from pathlib import Path

import cachesvc
from tests.support.hop import informer_watch
from tests.support.objects import configmap
from tests.support.waiting import wait_until
from tests.support.watching import Collection

MAPS = "/api/v1/configmaps"
APPLY = "application/apply-patch+yaml"
# A busy machine may take longer than the real pause for a few writes.
LONG_PAUSE = "from cachesvc.informers.merged import pauses; pauses.PAUSE_AFTER_JOIN = 600"


def merging(tenancy):
    return {"namespaceSelector": tenancy.selector, "allNamespaces": "merge"}


def test_a_join_refuses_creates_and_deletes_and_a_leave_all_but_leases_and_events(
    api, tenancy, start_sidecar, tmp_path
):
    tenancy.create("first")
    maps = Collection(api, "v1/configmaps", tenancy.create("late", joined=False))
    maps.create("old")
    (tmp_path / "sitecustomize.py").write_text(LONG_PAUSE)
    hook = {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(Path(cachesvc.__file__).parents[1])])}
    sidecar = start_sidecar("v1/configmaps", defaults=merging(tenancy), allowWrites=True, env=hook)
    leases = f"/apis/coordination.k8s.io/v1/namespaces/{maps.namespace}/leases"
    event = {"metadata": {"generateName": "e"}, "involvedObject": {"namespace": maps.namespace}}

    def outcomes():
        writes = {
            "create": sidecar.post(maps.path, configmap("new")),
            "apply of a new name": sidecar.patch(f"{maps.path}/new?fieldManager=t", configmap("new"), APPLY),
            "delete": sidecar.delete(f"{maps.path}/old"),
            "apply": sidecar.patch(f"{maps.path}/old?fieldManager=t", configmap("old"), APPLY),
            "patch": sidecar.patch(f"{maps.path}/old", {"data": {"patched": "yes"}}),
            "lease": sidecar.post(leases, {"metadata": {"generateName": "l"}}),
            "event": sidecar.post(f"/api/v1/namespaces/{maps.namespace}/events", event),
        }
        assert all(each.status in (200, 201, 403) for each in writes.values())
        return [name for name, each in writes.items() if each.status != 403]

    tenancy.join(maps.namespace)
    wait_until(lambda: sidecar.get(MAPS).ok().names == ["old"])
    assert outcomes() == ["apply", "patch", "lease", "event"]
    tenancy.leave(maps.namespace)
    wait_until(lambda: sidecar.get(MAPS).ok().names == [])
    assert outcomes() == ["lease", "event"]
    assert api.get(maps.path).names == ["old"]


def test_a_client_that_missed_a_deletion_cannot_resume_after_a_restart_with_no_write_in_between(
    api, hop, tenancy, start_behind_hop
):
    late, prompt = (Collection(api, "v1/configmaps", tenancy.create(suffix)) for suffix in "ab")
    late.create("doomed")
    tap = hop.on(lambda seen: informer_watch(seen) and seen.path == late.path)
    first = start_behind_hop("v1/configmaps", defaults=merging(tenancy))
    with first.watch(f"{MAPS}?watch=1") as watch:
        watch.wait_for(1)
        tap.held = True
        late.delete("doomed")
        version = prompt.create("later")
        watch.wait_for(2)
        os.kill(first.process.pid, signal.SIGKILL)
    tap.held = False

    second, another = start_behind_hop("v1/configmaps", defaults=merging(tenancy)), {"User-Agent": "another"}
    listed = second.get(MAPS, another).ok()
    assert listed.names == ["later"] and listed.version <= late.version()
    with second.watch(f"{MAPS}?watch=1&resourceVersion={version}") as resumed:
        assert resumed.wait_for(1)[0]["object"]["code"] == 410
    with second.watch(f"{MAPS}?watch=1&resourceVersion={listed.version}", another) as fresh:
        prompt.create("last")
        fresh.wait_for(1)
        assert fresh.summary == [("ADDED", "last")]
