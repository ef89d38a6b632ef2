"""A real cluster that holds a data set."""

import contextlib
import hashlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec

from benchmarks.data.dataset import PODS, PODS_PER_NAMESPACE, Dataset
from benchmarks.data.widgets import GROUP
from benchmarks.jobs import Driver
from benchmarks.report import progress
from cachesvc.localcluster.cluster import LocalCluster
from tests.support.client import Client
from tests.support.objects import crd, install_crd
from tests.support.waiting import wait_until


@contextlib.contextmanager
def seeded_cluster(folder: Path, data: Dataset, driver: Driver, keep: Path | None) -> Iterator[LocalCluster]:
    """Seeds etcd, or copies what an earlier run left in `keep`. The run's writes never reach that copy."""
    folder.mkdir()
    cluster = LocalCluster(folder)
    kept = keep and keep / f"{data.pods}-pods-{_fingerprint()}"
    if kept and kept.exists():
        progress(f"Reusing {kept}")
        shutil.copytree(kept, folder / "etcd")
    else:
        progress(f"Seeding {data.pods:,} pods and {data.widgets:,} custom resources")
        _seed(cluster, data, driver)
        if kept:
            # Renamed only when whole, so that an interrupted copy is never reused.
            draft = kept.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            shutil.copytree(folder / "etcd", draft).rename(kept)
    progress("Starting the apiserver")
    with cluster:
        api = Client.admin_of(cluster)
        install_crd(api, crd(GROUP))
        # This is refused until the apiserver has filled its own cache.
        wait_until(lambda: api.get(f"{PODS}?resourceVersion=0&labelSelector=none").ok(), 180, interval=0.5)
        yield cluster


def _seed(cluster: LocalCluster, data: Dataset, driver: Driver) -> None:
    try:
        cluster.start_etcd()
        with driver.start("seed", etcd=f"http://127.0.0.1:{cluster.etcd_port}") as job:
            job.finish(
                key.encode() + b" " + msgspec.json.encode(item) + b"\n" for key, item in data.records()
            )
    finally:
        cluster.stop_etcd()


def _fingerprint() -> str:
    """Changes with the generator, so that data from an older one is not reused."""
    return hashlib.sha256(msgspec.json.encode(list(Dataset(PODS_PER_NAMESPACE).records()))).hexdigest()[:8]
