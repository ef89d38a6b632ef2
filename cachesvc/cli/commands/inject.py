"""`cachesvc inject`."""

import gc
import re
import sys
from argparse import Namespace
from pathlib import Path

from cachesvc.config.errors import ConfigError
from cachesvc.config.load import ConfigSource
from cachesvc.config.pod import wants_plain_port
from cachesvc.inject.documents import decode
from cachesvc.inject.resources import parse_choice
from cachesvc.inject.sidecar import Sidecar
from cachesvc.inject.workloads import inject

# The probes, mounts and variables depend on these, so the container's flags set them.
_SET_BY_FLAGS = ("metricsListen", "tlsListen", "clientDir", "tlsDir")


def run(args: Namespace) -> int:
    if not re.fullmatch(r"[!-~]+", args.image):
        raise ConfigError(f"--image: {args.image!r} is not an image; write it like registry/cachesvc:0.1.0")
    sidecar, notes = _sidecar(args)
    if sys.stdin is None or sys.stdin.isatty():
        raise ConfigError("inject reads manifests on standard input; pipe them in, or add `< FILE`")
    # All that it parses stays in use until the end.
    gc.disable()
    try:
        injected = inject(sys.stdin.buffer.read(), sidecar, args.only or ())
    except ConfigError as error:
        raise ConfigError(f"standard input: {error}") from None
    for note in (*notes, *injected.notes):
        print(f"cachesvc: note: {note}", file=sys.stderr)
    sys.stdout.buffer.write(injected.text.encode())
    return 0


def _sidecar(args: Namespace) -> tuple[Sidecar, list[str]]:
    path = Path(args.config)
    flags = {"cpu": args.cpu, "memory": args.memory}
    resources = {
        name: parse_choice(name, text, f"--{name}") for name, text in flags.items() if text is not None
    }
    # With no variables: this shell's will not be the pod's.
    source = ConfigSource(path)
    content = source.read()
    config = source.parse(content)
    keys = config.document
    # `auto` means the pod's limit, not this machine's.
    max_memory = None if keys.get("maxMemory", "auto") == "auto" else config.max_memory
    listen = config.listen if "listen" in keys else None
    text = decode(content).replace("\r\n", "\n")
    sidecar = Sidecar(args.image, text, listen, max_memory, wants_plain_port(keys), resources)
    notes = [f"{path}: {key} has no effect: inject sets it" for key in _SET_BY_FLAGS if key in keys]
    if sidecar.wants_plain_port and "allowWrites" not in keys:
        notes.append(f"{path}: without allowWrites: true, a write on the plain port gets 405")
    return sidecar, notes
