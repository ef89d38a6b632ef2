"""Follows the Dockerfile's steps on Debian's Python, and writes the result as OCI archives."""

import hashlib
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

from tests.integration.deploying.kubelet import ROOT
from tests.node import debian

IMAGE, PAUSE_IMAGE = "localhost/cachesvc:node", "localhost/pause:node"
# Importing is slow under emulation. So the guest keeps a layer of all else, and each run brings only this.
_OWN_FILES = re.compile(r"\./opt/cachesvc/(bin|lib/[^/]+/site-packages)/cachesvc")
_DEPENDENCIES = [(ROOT / name).read_text() for name in ("Dockerfile", "requirements.txt")]
_PLATFORMS = ("manylinux2014_x86_64", "manylinux_2_28_x86_64", "manylinux_2_34_x86_64")
# Python's semaphores need the folder. pip needs the file, which a package's script would have made.
_PREPARE = "mkdir /dev/shm; cat /usr/share/ca-certificates/mozilla/* >/etc/ssl/certs/ca-certificates.crt"
_OCI = "application/vnd.oci.image"


def archives():
    """The pause image, which has the large layer; and the sidecar's image, without that layer's content."""
    files = [ROOT / "pyproject.toml", *sorted(ROOT.glob("cachesvc/**/*.py"))]
    built = debian.cached("built", [_DEPENDENCIES, *(each.read_bytes() for each in files)], _build)

    def make_pause(folder):
        layer = _layer(built / "root", folder, own=False)
        (folder / "layer.json").write_text(json.dumps(layer))
        _archive(folder, PAUSE_IMAGE, [layer], {"Entrypoint": ["/bin/sleep", "infinity"], "User": "65535"})

    def make_image(folder):
        layers = [large_layer, _layer(built / "root", folder, own=True)]
        _archive(folder, IMAGE, layers, json.loads((built / "config.json").read_text()))

    pause = debian.cached("pause", _DEPENDENCIES, make_pause)
    large_layer = json.loads((pause / "layer.json").read_text())
    image = debian.cached("image", (large_layer, built.with_suffix(".made").read_text()), make_image)
    return pause / "image.tar", image / "image.tar"


def _build(folder):
    base = debian.unpacked("base", "base-files", "dash", "coreutils", "python-is-python3", "python3-pip")
    wheels = debian.cached("wheels", _DEPENDENCIES, _download_wheels)
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/wheels", "PIP_QUIET": "2"}
    steps = (ROOT / "Dockerfile").read_text().replace("\\\n", "").splitlines()
    for verb, rest in (line.split(" ", 1) for line in steps if line and not line.startswith(("#", "ARG "))):
        if verb == "FROM":
            root, workdir, env, config = folder / (rest.partition(" AS ")[2] or "root"), "/", {}, {}
            debian.copy(base, root)
            debian.copy(wheels, root / "wheels")
            debian.run_in(root, _PREPARE)
        elif verb == "WORKDIR":
            (root / (workdir := rest).lstrip("/")).mkdir(exist_ok=True)
        elif verb == "RUN":
            debian.run_in(root, rest, workdir, env | offline)
        elif verb == "COPY":
            *sources, target = rest.split()
            origin = folder / sources.pop(0).removeprefix("--from=") if "--from=" in rest else ROOT
            for source in sources:
                path = Path(workdir, target, source if target.endswith("/") else "")
                (root / path.relative_to("/")).parent.mkdir(exist_ok=True)
                debian.copy(origin / source.lstrip("/"), root / path.relative_to("/"))
        elif verb == "ENV":
            name, _, value = rest.partition("=")
            env[name] = value.replace("$PATH", debian.PATH)
        else:
            config[verb.title()] = rest if verb == "USER" else json.loads(rest)
    for scratch in (folder / "build", root / "wheels", root / "dev"):
        shutil.rmtree(scratch)
    (folder / "config.json").write_text(json.dumps(config | {"Env": list(map("=".join, env.items()))}))


def _download_wheels(folder):
    backend = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    target = ["--python-version=3.13", "--only-binary=:all:", *(f"--platform={each}" for each in _PLATFORMS)]
    wanted = [*backend, "--requirement", ROOT / "requirements.txt"]
    subprocess.run(
        [sys.executable, "-m", "pip", "download", "-q", *target, "-d", folder, *wanted], check=True
    )


def _layer(root, folder, own):
    def as_root(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=int(member.mtime), deep=False)

    with tempfile.TemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w") as layer:
            for path in sorted(root.rglob("*")):
                if bool(_OWN_FILES.match(name := f"./{path.relative_to(root)}")) == own:
                    layer.add(path, name, recursive=False, filter=as_root)
        file.seek(0)
        return _blob(folder, file.read(), "layer.v1.tar")


def _blob(folder, content, kind):
    digest = hashlib.sha256(content).hexdigest()
    (folder / "layout/blobs/sha256").mkdir(parents=True, exist_ok=True)
    (folder / "layout/blobs/sha256" / digest).write_bytes(content)
    return {"mediaType": f"{_OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(content)}


def _archive(folder, name, layers, config):
    rootfs = {"type": "layers", "diff_ids": [each["digest"] for each in layers]}
    described = {"architecture": "amd64", "os": "linux", "config": config, "rootfs": rootfs}
    manifest = {
        "schemaVersion": 2,
        "config": _blob(folder, json.dumps(described).encode(), "config.v1+json"),
        "layers": layers,
    }
    entry = _blob(folder, json.dumps(manifest).encode(), "manifest.v1+json")
    index = {"schemaVersion": 2, "manifests": [entry | {"annotations": {"io.containerd.image.name": name}}]}
    (folder / "layout/index.json").write_text(json.dumps(index))
    (folder / "layout/oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    shutil.make_archive(folder / "image", "tar", folder / "layout")
    shutil.rmtree(folder / "layout")
