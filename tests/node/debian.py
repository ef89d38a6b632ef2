"""Debian's packages, unpacked into folders. Nothing is installed or mounted, and no package's script runs."""

import hashlib
import os
import shutil
import subprocess

from cachesvc.localcluster.binaries import cache_folder

_RELEASE = "trixie"
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
PATH = "/usr/local/bin:/usr/sbin:/usr/bin"


def cached(name, inputs, make):
    """The folder that `make` fills, kept until `inputs` change."""
    folder = cache_folder() / "node" / name
    stamp, digest = folder.with_suffix(".made"), hashlib.sha256(repr(inputs).encode()).hexdigest()
    if not stamp.exists() or stamp.read_text() != digest:
        stamp.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        print(f"Making {folder}", flush=True)
        make(folder)
        stamp.write_text(digest)
    return folder


def unpacked(name, *packages):
    """With all that they depend on."""
    return cached(name, (_RELEASE, packages), lambda root: _unpack(packages, root))


def run_in(root, script, workdir="/", env=()):
    """As root of a user namespace, with `root` as its file system."""
    command = ["unshare", "--map-root-user", f"--root={root}", f"--wd={workdir}", "/bin/sh", "-ec", script]
    subprocess.run(command, env={"PATH": PATH, **dict(env)}, check=True)


def copy(source, target):
    subprocess.run(["cp", "--archive", "--no-target-directory", source, target], check=True)


def _unpack(packages, root):
    state = root / "apt"
    for name in ("lists", "archives"):
        (state / name).mkdir(parents=True)
    mirrors = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    mirror, *_ = subprocess.check_output(mirrors, text=True).split() or [None]
    assert mirror, "apt knows no mirror of Debian; run `apt-get update`"
    (state / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {mirror} {_RELEASE} main\n")
    settings = {
        "Dir::State": state,
        "Dir::State::status": os.devnull,
        "Dir::Cache": state,
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": os.devnull,
        "Debug::NoLocking": "true",
        "Acquire::Languages": "none",
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", *packages], check=True)
    for package in sorted(state.glob("archives/*.deb")):
        subprocess.run(["dpkg-deb", "--extract", package, root], check=True)
    shutil.rmtree(state)
