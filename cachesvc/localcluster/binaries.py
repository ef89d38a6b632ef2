"""Finds or fetches the etcd and Kubernetes programs."""

import asyncio
import fcntl
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

DEFAULT_VERSION = "1.34.3"
_ETCD = "etcd=3.4.16"
_BRING_YOUR_OWN = "Set KUBEBUILDER_ASSETS to a folder that holds etcd and kube-apiserver."


class ClusterError(Exception):
    """The local cluster cannot be fetched or started."""


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cachesvc"


def find_binaries() -> Path:
    """The folder that holds the programs, fetched on first use unless KUBEBUILDER_ASSETS names one."""
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        for program in ("etcd", "kube-apiserver"):
            if not os.access(Path(assets, program), os.X_OK):
                raise ClusterError(f"KUBEBUILDER_ASSETS={assets} has no executable {program}.")
        return Path(assets).resolve()
    version = os.environ.get("CACHESVC_KUBERNETES_VERSION") or DEFAULT_VERSION
    prefix = cache_folder() / f"kubernetes-{version}"
    complete = prefix / ".complete"
    if not complete.exists():
        try:
            prefix.parent.mkdir(parents=True, exist_ok=True)
            # Parallel test workers all arrive here at once.
            with (prefix.parent / "fetch.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not complete.exists():
                    _fetch(version, prefix)
                    complete.touch()
        except OSError as error:
            raise ClusterError(f"Cannot write to {prefix.parent}: {error}. Set XDG_CACHE_HOME.") from error
    return prefix / "bin"


def version_of(program: Path) -> str:
    """As in `etcd Version: 3.4.16` or `Kubernetes v1.34.3`."""
    return subprocess.check_output([program, "--version"], text=True).splitlines()[0].split()[-1]


def _fetch(version: str, prefix: Path) -> None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise ClusterError(f"etcd and kube-apiserver are fetched for Linux on x86-64 only. {_BRING_YOUR_OWN}")
    try:
        import rattler
    except ImportError as error:
        raise ClusterError(
            f"Fetching a cluster needs the demo extra: pip install '.[demo]'. Or: {_BRING_YOUR_OWN}"
        ) from error

    async def install() -> None:
        records = await rattler.solve(
            sources=["conda-forge"],
            specs=[f"kubernetes-server={version}", f"kubernetes-client={version}", _ETCD],
            gateway=rattler.Gateway(cache_dir=downloads),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        megabytes = sum(record.size or 0 for record in records) / 1e6
        print(f"Downloading {len(records)} packages ({megabytes:.0f} MB)...", file=sys.stderr, flush=True)
        await rattler.install(records, prefix, cache_dir=downloads, show_progress=True)

    print(
        f"Fetching Kubernetes {version} and etcd from conda-forge into {prefix}", file=sys.stderr, flush=True
    )
    downloads = prefix.with_name("downloads")
    shutil.rmtree(prefix, ignore_errors=True)
    try:
        asyncio.run(install())
    except Exception as error:  # rattler's errors share no base class.
        raise ClusterError(f"Cannot fetch Kubernetes {version}: {error}\n{_BRING_YOUR_OWN}") from error
    finally:
        shutil.rmtree(downloads, ignore_errors=True)
