"""`cachesvc demo`: a real local cluster and a sidecar, until Ctrl-C or for one command."""

import contextlib
import http.client
import json
import os
import shlex
import signal
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path
from typing import NoReturn

from cachesvc.cli.commands.run import OWN_FAILURE, command_in, exit_as, run_with_sidecar
from cachesvc.cli.main import DEFAULT_URL
from cachesvc.cli.remote import NoAnswerError, ask
from cachesvc.config.errors import ConfigError
from cachesvc.config.load import ConfigSource
from cachesvc.config.pod import ADDRESS_VARIABLES
from cachesvc.localcluster import objects
from cachesvc.localcluster.binaries import ClusterError, version_of
from cachesvc.localcluster.cluster import CONTEXT, LocalCluster
from cachesvc.localcluster.process import Process
from cachesvc.server.http.sockets import bind, url_of

_TICK_SECONDS = 2.0
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run(args: Namespace) -> int:
    # Mistakes should show before the download, not after it.
    command = command_in(args) if args.arguments else None
    _check_files(args)
    url = "" if command else _reserve(args.listen or DEFAULT_URL.removeprefix("http://"))
    for number in _STOP_SIGNALS:
        if not command or signal.getsignal(number) is not signal.SIG_IGN:  # A command inherits nohup.
            signal.signal(number, _interrupt)
    try:
        with tempfile.TemporaryDirectory(prefix="cachesvc-demo-") as folder, _start(Path(folder)) as cluster:
            config = _fill(cluster, args)
            if command is None:
                _serve(cluster, config, url, _has_samples(args))
            status = _run_command(cluster, config, args, command)
    except ClusterError as error:
        print(f"cachesvc: {error}", file=sys.stderr)
        return OWN_FAILURE if command else 1
    except _StoppedError as stopped:
        print("\nStopped.", file=sys.stderr)
        status = -stopped.number if command else 0
    return exit_as(status)


class _StoppedError(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


def _interrupt(number: int, _frame: object) -> None:
    # A second Ctrl-C must not cut the clean-up short.
    for each in _STOP_SIGNALS:
        signal.signal(each, signal.SIG_IGN)
    raise _StoppedError(number)


def _has_samples(args: Namespace) -> bool:
    return not (args.config or args.apply)


def _check_files(args: Namespace) -> None:
    """Each is read more than once, which a pipe cannot be."""
    for flag, name in [("--config", args.config), *(("--apply", each) for each in args.apply)]:
        if name is not None and not (Path(name).is_file() or (flag == "--apply" and Path(name).is_dir())):
            raise ConfigError(f"{flag}: {name!r} is not a file")
    if args.config:
        ConfigSource(Path(args.config)).load()


def _reserve(listen: str) -> str:
    with bind(ConfigSource(flags={"listen": listen}).load().listen, "--listen") as reserved:
        return url_of(reserved)


def _start(folder: Path) -> LocalCluster:
    cluster = LocalCluster(folder)
    # With this gate on, the apiserver fails every watch from no version on an etcd as old as conda-forge's.
    if version_of(cluster.binaries / "etcd").startswith("3.4."):
        cluster.flags.append("--feature-gates=WatchList=false")
    print("Starting etcd and kube-apiserver...", file=sys.stderr, flush=True)
    return cluster


def _fill(cluster: LocalCluster, args: Namespace) -> Path:
    """Creates the objects, and returns the sidecar's config file."""
    if _has_samples(args):
        objects.create_samples(cluster)
    elif args.apply:
        objects.apply_manifests(cluster, list(map(Path, args.apply)))
    if args.config:
        return Path(args.config)
    config = cluster.folder / "cachesvc.yaml"
    config.write_text(json.dumps(objects.CONFIG if _has_samples(args) else {"allowWrites": True}))
    return config


def _run_command(cluster: LocalCluster, config: Path, args: Namespace, command: list[str]) -> int:
    # In a pod, as in CI, a client would otherwise find the real cluster.
    for name in ADDRESS_VARIABLES:
        os.environ.pop(name, None)
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(cluster.binaries)])
    flags = Namespace(command=args.command, listen=args.listen, config=config, allow_users="any")
    flags.kubeconfig, flags.context, flags.suggest = cluster.kubeconfig, CONTEXT, None
    flags.log_level, flags.access_log = os.environ.get("CACHESVC_LOG_LEVEL") or None, None
    return run_with_sidecar(flags, command)


def _serve(cluster: LocalCluster, config: Path, url: str, has_samples: bool) -> NoReturn:
    command = [sys.executable, "-m", "cachesvc", "serve", f"--config={config}"]
    command += [f"--kubeconfig={cluster.kubeconfig}", f"--listen={url.removeprefix('http://')}"]
    command += ["--allow-users=any"]  # The cluster and its credentials are throwaway.
    env = {name: value for name, value in os.environ.items() if not name.startswith("CACHESVC_")}
    sidecar, count = Process(command, cluster.folder / "sidecar.log", env), 0
    try:
        sidecar.wait_until(lambda: ask(url, "/readyz")[0] == 200, NoAnswerError)
        print(_tour(url, cluster, has_samples), flush=True)
        while True:
            time.sleep(_TICK_SECONDS)
            for process in filter(None, (sidecar, cluster.apiserver, cluster.etcd)):
                if not process.running:
                    raise process.failure("stopped")
            if has_samples:
                with contextlib.suppress(OSError, http.client.HTTPException):
                    objects.tick(cluster, count := count + 1)
    finally:
        sidecar.stop(grace=5)


def _tour(url: str, cluster: LocalCluster, has_samples: bool) -> str:
    def curl(flags: str, path: str) -> str:
        if url.startswith("unix:"):
            return f"curl {flags}--unix-socket {shlex.quote(url[5:])} {shlex.quote(f'localhost{path}')}"
        return f"curl {flags}{shlex.quote(url.removeprefix('http://') + path)}"

    program = sys.argv[0] if Path(sys.argv[0]).name == "cachesvc" else "cachesvc"
    with_samples = {
        "All pods, from the cache": curl("", "/api/v1/pods"),
        "One custom object, with its Cache-Status header": curl("-i ", f"{objects.WIDGETS}/steady"),
        "By label": curl("", f"{objects.PODS}?labelSelector=app=web"),
        "Watch a widget that keeps changing": curl("-N ", f"{objects.WIDGETS}?watch=1"),
        "Not cached, so forwarded with the reason": curl("-i ", "/api/v1/namespaces/default"),
        "Be a controller: claim a Greeting that needs work": curl(
            "-X POST ", f"/cachesvc/v1/queues/{objects.QUEUE}/next"
        ),
        "Finish, with the claim's id in place of ID. The Greeting comes again in 5 s": curl(
            """-i -d '{"requeueAfter": "5s"}' """, "/cachesvc/v1/claims/ID/done"
        ),
    }
    steps = (with_samples if has_samples else {}) | {
        "Informers, queues, hit ratio and misses": f"{program} status"
        + ("" if url == DEFAULT_URL else f" --url {shlex.quote(url)}"),
        "Point kubectl at the apiserver itself": f"export KUBECONFIG={shlex.quote(str(cluster.kubeconfig))}"
        f' PATH={shlex.quote(str(cluster.binaries))}:"$PATH"',
    }
    tour = "\n".join(f"  # {purpose}\n  {line}" for purpose, line in steps.items())
    ending = "docs/writing-a-controller.md goes on from here. Ctrl-C stops everything."
    return f"\ncachesvc is serving on {url}. In another terminal, try:\n\n{tour}\n\n{ending}"
