"""`cachesvc demo`: a real local cluster, and `cachesvc serve` in front of it."""

import contextlib
import http.client
import itertools
import json
import os
import shlex
import signal
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path

from cachesvc.cli.flags import DEFAULT_URL
from cachesvc.cli.remote import NoAnswerError, ask
from cachesvc.config.load import ConfigSource
from cachesvc.localcluster import samples
from cachesvc.localcluster.binaries import ClusterError
from cachesvc.localcluster.cluster import LocalCluster
from cachesvc.localcluster.process import Process
from cachesvc.server.http.sockets import bind, url_of

_TICK_SECONDS = 2.0
_READY_TIMEOUT = 60.0
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run(args: Namespace) -> int:
    # A port that is taken should show before the download, not after it.
    with bind(ConfigSource(flags={"listen": args.listen}).load().listen, "--listen") as reserved:
        url = url_of(reserved)
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    try:
        with tempfile.TemporaryDirectory(prefix="cachesvc-demo-") as folder:
            _run_in(Path(folder), url)
    except ClusterError as error:
        print(f"cachesvc: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nStopped.", file=sys.stderr)
    return 0


def _interrupt(*_: object) -> None:
    # A second Ctrl-C must not cut the clean-up short.
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _run_in(folder: Path, url: str) -> None:
    # With this gate on, the apiserver fails every watch from no version on an etcd as old as conda-forge's.
    cluster = LocalCluster(folder, ["--feature-gates=WatchList=false"])
    print("Starting etcd and kube-apiserver...", file=sys.stderr, flush=True)
    with cluster, contextlib.ExitStack() as cleanup:
        samples.create_samples(cluster)
        (config := folder / "cachesvc.yaml").write_text(json.dumps(samples.CONFIG))
        command = [sys.executable, "-m", "cachesvc", "serve", f"--config={config}"]
        command += [f"--kubeconfig={cluster.kubeconfig}", f"--listen={url.removeprefix('http://')}"]
        command += ["--allow-users=any"]  # The cluster and its credentials are throwaway.
        env = {name: value for name, value in os.environ.items() if not name.startswith("CACHESVC_")}
        sidecar = Process(command, folder / "sidecar.log", env)
        cleanup.callback(sidecar.stop, grace=5)
        _await_ready(sidecar, url)
        print(_tour(url, cluster), flush=True)
        for count in itertools.count(1):
            time.sleep(_TICK_SECONDS)
            for process in filter(None, (sidecar, cluster.apiserver, cluster.etcd)):
                if not process.running:
                    raise ClusterError(
                        f"{process.log.stem} stopped. The end of its log:\n{process.log_tail()}"
                    )
            with contextlib.suppress(OSError, http.client.HTTPException):
                samples.tick(cluster, count)


def _await_ready(sidecar: Process, url: str) -> None:
    deadline = time.monotonic() + _READY_TIMEOUT
    while sidecar.running and time.monotonic() < deadline:
        with contextlib.suppress(NoAnswerError):
            if ask(url, "/readyz")[0] == 200:
                return
        time.sleep(0.1)
    raise ClusterError(f"The sidecar did not become ready. The end of its log:\n{sidecar.log_tail()}")


def _tour(url: str, cluster: LocalCluster) -> str:
    def curl(flags: str, path: str) -> str:
        if url.startswith("unix:"):
            return f"curl {flags}--unix-socket {shlex.quote(url[5:])} {shlex.quote(f'localhost{path}')}"
        return f"curl {flags}{shlex.quote(url.removeprefix('http://') + path)}"

    program = sys.argv[0] if Path(sys.argv[0]).name == "cachesvc" else "cachesvc"
    steps = {
        "All pods, from the cache": curl("", "/api/v1/pods"),
        "One custom object, with its Cache-Status header": curl("-i ", f"{samples.WIDGETS}/steady"),
        "By label": curl("", f"{samples.PODS}?labelSelector=app=web"),
        "Watch a widget that keeps changing": curl("-N ", f"{samples.WIDGETS}?watch=1"),
        "Not cached, so forwarded with the reason": curl("-i ", "/api/v1/namespaces/default"),
        "Be a controller: claim a Greeting that needs work": curl(
            "-X POST ", f"/cachesvc/v1/queues/{samples.QUEUE}/next"
        ),
        "Finish, with the claim's id in place of ID. The Greeting comes again in 5 s": curl(
            """-i -d '{"requeueAfter": "5s"}' """, "/cachesvc/v1/claims/ID/done"
        ),
        "Informers, queues, hit ratio and misses": f"{program} status"
        + ("" if url == DEFAULT_URL else f" --url {shlex.quote(url)}"),
        "Point kubectl at the apiserver itself": f"export KUBECONFIG={shlex.quote(str(cluster.kubeconfig))}"
        f' PATH={shlex.quote(str(cluster.binaries))}:"$PATH"',
    }
    tour = "\n".join(f"  # {purpose}\n  {line}" for purpose, line in steps.items())
    ending = "docs/writing-a-controller.md goes on from here. Ctrl-C stops everything."
    return f"\ncachesvc is serving on {url}. In another terminal, try:\n\n{tour}\n\n{ending}"
