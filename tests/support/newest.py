"""Builds Kubernetes and etcd from Go modules, for releases that conda-forge lacks. Prints their folder."""

import fcntl
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from cachesvc.localcluster.binaries import ClusterError, cache_folder

KUBERNETES_PROGRAMS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
ETCD_PROGRAMS = {"etcd": "server", "etcdctl": "etcdctl", "etcdutl": "etcdutl"}


def find_or_build():
    """A folder for KUBEBUILDER_ASSETS. It appears whole or not at all, so an interrupted build is redone."""
    kubernetes, etcd, _ = map(_pinned, ("KUBERNETES", "ETCD", "GO"))
    folder = cache_folder() / f"kubernetes-{kubernetes}-etcd-{etcd}"
    if folder.exists():
        return folder
    if not shutil.which("go"):
        raise ClusterError(f"Building Kubernetes {kubernetes} and etcd {etcd} needs Go, and PATH has no go.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / "build.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(prefix="building-", dir=folder.parent) as scratch:
                programs = Path(scratch, "bin")
                # One module each, so that neither raises the other's dependencies above those released.
                _build_etcd(etcd, _new_module(Path(scratch, "etcd")), programs)
                _build_kubernetes(kubernetes, _new_module(Path(scratch, "kubernetes")), programs)
                programs.rename(folder)
    return folder


def _build_etcd(version, module, programs):
    packages = {program: f"go.etcd.io/etcd/{name}/v3" for program, name in ETCD_PROGRAMS.items()}
    _go(module, "mod", "edit", *(f"-require={package}@v{version}" for package in packages.values()))
    for program, package in packages.items():
        _compile(module, package, programs / program)


def _build_kubernetes(version, module, programs):
    major, minor, patch = version.split(".", 2)
    release = f"k8s.io/kubernetes@v{version}"
    go_mod = _go(module, "list", "-m", "-f={{.GoMod}}", release).strip()
    released = json.loads(_go(module, "mod", "edit", "-json", go_mod))
    # Kubernetes finds its staging modules by relative paths. Those of 1.N.P are published as v0.N.P.
    staging = [each["Old"]["Path"] for each in released["Replace"] if each["New"]["Path"].startswith("./")]
    _go(
        module,
        "mod",
        "edit",
        f"-require={release}",
        *(f"-replace={path}={path}@v0.{minor}.{patch}" for path in staging),
    )
    stamps = [
        f"-X k8s.io/{library}/version.{name}={value}"
        for library in ("component-base", "client-go/pkg")
        for name, value in {"gitVersion": f"v{version}", "gitMajor": major, "gitMinor": minor}.items()
    ]
    for program in KUBERNETES_PROGRAMS:
        _compile(module, f"k8s.io/kubernetes/cmd/{program}", programs / program, *stamps)


def _new_module(folder):
    folder.mkdir()
    _go(folder, "mod", "init", "build")
    return folder


def _compile(module, package, program, *stamps):
    print(f"Building {program.name}...", file=sys.stderr, flush=True)
    linking = " ".join(["-s", "-w", *stamps])
    _go(module, "build", "-mod=mod", "-trimpath", f"-ldflags={linking}", "-o", program, package)


def _go(module, *args):
    env = os.environ | {"CGO_ENABLED": "0", "GOWORK": "off", "GOTOOLCHAIN": f"go{_pinned('GO')}"}
    done = subprocess.run(["go", *args], cwd=module, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        ending = "\n".join(done.stderr.splitlines()[-15:])
        raise ClusterError(f"go {args[0]} failed:\n{ending}")
    return done.stdout


def _pinned(name):
    text = os.environ.get(f"NEWEST_{name}", "")
    if not re.fullmatch(r"v?\d+\.\d+\.\d+(-[a-z]+\.\d+)?", text):
        raise ClusterError(f"NEWEST_{name}={text} is not a release such as 1.37.3. The Makefile sets it.")
    return text.removeprefix("v")


def main():
    try:
        print(find_or_build())
    except (ClusterError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
