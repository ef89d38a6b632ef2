"""Parses the command line. Each command's module is imported only when it runs."""

import argparse
import gc
import importlib
import os
import signal
import sys
from collections.abc import Callable
from importlib.metadata import version

from cachesvc.cli import flags


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    if args.command is None:
        parser.print_help(sys.stderr)
        sys.exit(2)
    if args.command == "serve":
        # Until the event loop takes over, nothing is in flight.
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())  # It inherits those that `run` blocks.
        # Imports leave little garbage, and looking for it is a sixth of their time. `runtime.tune` ends this.
        gc.disable()
    if "access_log" in args and flags.is_on(parser, "--access-log", args.access_log):
        from cachesvc.cli.logs import enable_access_log

        enable_access_log()
    from cachesvc.config.errors import ConfigError

    try:
        sys.exit(importlib.import_module(f"cachesvc.cli.commands.{args.command}").run(args))
    except ConfigError as error:
        for line in str(error).split("\n"):
            print(f"cachesvc: {line}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cachesvc", description="A Kubernetes read cache, as a sidecar.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"cachesvc {version('cachesvc')}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(
        name: str, summary: str, *groups: Callable[[argparse.ArgumentParser], None]
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for add_flags in groups:
            add_flags(sub)
        return sub

    serve_flags = (flags.config_flags, flags.cluster_flags, flags.log_flags)
    serve = command("serve", "Run the sidecar.", *serve_flags)
    serve.add_argument("--url-file", help=argparse.SUPPRESS)  # Tells `run` which free port was taken.
    serve.add_argument("--port-of-cluster", action="store_true", help=argparse.SUPPRESS)  # For `run` too.

    run = command("run", "Run a command through a sidecar, and say what the apiserver got.", *serve_flags)
    run.usage = "%(prog)s [serve's flags] [--suggest FILE] -- COMMAND [ARGUMENT ...]"
    run.epilog = (
        "Unlike serve, it listens on a free port and shows only the first warnings of the log,"
        " unless --listen or --log-level is given. It exits as the command does."
    )
    run.set_defaults(log_level=os.environ.get("CACHESVC_LOG_LEVEL") or None)
    run.add_argument("--suggest", metavar="FILE", help="write the config that would make the reads hit")
    run.add_argument(
        "arguments",
        metavar="COMMAND",
        nargs=argparse.REMAINDER,
        help="gets KUBECONFIG and CACHESVC_URL as variables, and in arguments as $(KUBECONFIG)",
    )

    command("suggest", "Print a config for the traffic that a running sidecar has seen.", flags.url_flag)

    demo = command("demo", "Serve samples, or test a controller, on a real, local kube-apiserver.")
    demo.usage = "%(prog)s [--listen ADDRESS] [--config FILE] [--apply FILE ...] [-- COMMAND [ARGUMENT ...]]"
    demo.epilog = "With --config or --apply there are no samples. With a command, it exits as that does."
    demo.add_argument("--listen", metavar="ADDRESS", help="default 127.0.0.1:8080; a free port for a command")
    demo.add_argument("--config", metavar="FILE", help="the sidecar's configuration")
    demo.add_argument(
        "--apply", metavar="FILE", nargs="+", action="extend", default=[], help="manifests to start with"
    )
    demo.add_argument("arguments", metavar="COMMAND", nargs=argparse.REMAINDER, help="runs as under `run`")

    status = command(
        "status", "Show a running sidecar's informers, queues, memory and misses.", flags.url_flag
    )
    status.add_argument("-o", "--output", choices=["table", "json"], default="table")

    explain = command("explain", "Show why a queue's key ran, and what it waits for.", flags.url_flag)
    explain.add_argument("queue", metavar="QUEUE")
    explain.add_argument("key", metavar="[NAMESPACE/]NAME")
    explain.add_argument("-o", "--output", choices=["text", "json"], default="text")

    verify = command(
        "verify", "Compare a running sidecar's cache with the apiserver, and repair it.", flags.url_flag
    )
    verify.epilog = "Exits 0 if all informers match, 1 on a mismatch, and 3 if a check could not be made."
    verify.add_argument("-o", "--output", choices=["text", "json"], default="text")
    verify.add_argument(
        "--timeout", type=flags.seconds, default="10m", metavar="DURATION", help="default %(default)s"
    )

    wait = command("wait", "Exit 0 once a running sidecar is ready, or 1 after the timeout.", flags.url_flag)
    wait.add_argument("--idle", metavar="QUEUE", help="and until none of its keys waits or is claimed")
    wait.add_argument(
        "--timeout", type=flags.seconds, default="60s", metavar="DURATION", help="default %(default)s"
    )

    check = command(
        "check", "Validate a configuration against the cluster.", flags.config_flags, flags.cluster_flags
    )
    check.add_argument("--offline", action="store_true", help="ask no cluster")

    rbac = command(
        "rbac", "Print the least RBAC that a configuration needs.", flags.config_flags, flags.cluster_flags
    )
    rbac.add_argument("--service-account", metavar="NAMESPACE/NAME", required=True, help="who gets the roles")

    inject = command("inject", "Add the sidecar to the workloads of the manifests on standard input.")
    inject.add_argument("--config", metavar="FILE", required=True, help="the sidecar's configuration")
    inject.add_argument("--image", required=True, help="the sidecar's image")
    inject.add_argument(
        "--only", metavar="[KIND/]NAME", action="append", help="just this workload, of any kind; repeatable"
    )
    inject.add_argument("--cpu", metavar="QUANTITY", help="the sidecar's request, and limit if it needs one")
    inject.add_argument("--memory", metavar="QUANTITY", help="the sidecar's request and limit")

    command("kubeconfig", "Print a kubeconfig that points any client at the sidecar.", flags.url_flag)
    return parser
