"""Parses the command line. Variables stand in for flags. A command's module is imported only when it runs."""

import gc
import importlib
import os
import signal
import sys
from argparse import REMAINDER, SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections.abc import Callable

from cachesvc.config.errors import ConfigError

DEFAULT_URL = "http://127.0.0.1:8080"


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    if vars(args).pop("version"):
        from importlib.metadata import version  # It takes longer to import than all the rest.

        print(f"cachesvc {version('cachesvc')}")
        return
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
    try:
        sys.exit(importlib.import_module(f"cachesvc.cli.commands.{args.command}").run(args))
    except ConfigError as error:
        for line in str(error).split("\n"):
            print(f"cachesvc: {line}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        "cachesvc", description="A Kubernetes read cache, as a sidecar.", allow_abbrev=False
    )
    parser.add_argument("--version", action="store_true", help="show program's version number and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str, *groups: Callable[[ArgumentParser], None]) -> ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for add_flags in groups:
            add_flags(sub)
        return sub

    serve = command("serve", "Run the sidecar.", config_flags, _log_flags)
    serve.add_argument("--url-file", help=SUPPRESS)  # Tells `run` which free port was taken.
    serve.add_argument("--port-of-cluster", action="store_true", help=SUPPRESS)  # For `run` too.

    run = command(
        "run", "Run a command through a sidecar, and say what the apiserver got.", config_flags, _log_flags
    )
    run.usage = "%(prog)s [serve's flags] [--suggest FILE] -- COMMAND [ARGUMENT ...]"
    run.epilog = (
        "Unlike serve, it listens on a free port and shows only the first warnings of the log,"
        " unless --listen or --log-level is given. It exits as the command does."
    )
    run.set_defaults(log_level=_variable("--log-level"))
    run.add_argument("--suggest", metavar="FILE", help="write the config that would make the reads hit")
    gets = "gets KUBECONFIG and CACHESVC_URL as variables, and in arguments as $(KUBECONFIG)"
    run.add_argument("arguments", metavar="COMMAND", nargs=REMAINDER, help=gets)

    command("suggest", "Print a config for the traffic that a running sidecar has seen.", _url_flag)

    demo = command("demo", "Serve samples, or test a controller, on a real, local kube-apiserver.")
    demo.usage = "%(prog)s [--listen ADDRESS] [--config FILE] [--apply FILE ...] [-- COMMAND [ARGUMENT ...]]"
    demo.epilog = "With --config or --apply there are no samples. With a command, it exits as that does."
    demo.add_argument("--listen", metavar="ADDRESS", help="default 127.0.0.1:8080; a free port for a command")
    demo.add_argument("--config", metavar="FILE", help="the sidecar's configuration")
    demo.add_argument(
        "--apply", metavar="FILE", nargs="+", action="extend", default=[], help="manifests to start with"
    )
    demo.add_argument("arguments", metavar="COMMAND", nargs=REMAINDER, help="runs as under `run`")

    status = command("status", "Show a running sidecar's informers, queues, memory and misses.", _url_flag)
    status.add_argument("-o", "--output", choices=["table", "json"], default="table")

    explain = command("explain", "Show why a queue's key ran, and what it waits for.", _url_flag)
    explain.add_argument("queue", metavar="QUEUE")
    explain.add_argument("key", metavar="[NAMESPACE/]NAME")
    explain.add_argument("-o", "--output", choices=["text", "json"], default="text")

    verify = command(
        "verify", "Compare a running sidecar's cache with the apiserver, and repair it.", _url_flag
    )
    verify.epilog = "Exits 0 if all informers match, 1 on a mismatch, and 3 if a check could not be made."
    verify.add_argument("-o", "--output", choices=["text", "json"], default="text")
    verify.add_argument("--timeout", type=_seconds, default="10m", metavar="DURATION", help="default 10m")

    wait = command("wait", "Exit 0 once a running sidecar is ready, or 1 after the timeout.", _url_flag)
    wait.add_argument("--idle", metavar="QUEUE", help="and until none of its keys waits or is claimed")
    wait.add_argument("--timeout", type=_seconds, default="60s", metavar="DURATION", help="default 60s")

    check = command("check", "Validate a configuration against the cluster.", config_flags)
    check.add_argument("--offline", action="store_true", help="ask no cluster")

    rbac = command("rbac", "Print the least RBAC that a configuration needs.", config_flags)
    rbac.add_argument("--service-account", metavar="NAMESPACE/NAME", required=True, help="who gets the roles")

    inject = command("inject", "Add the sidecar to the workloads of the manifests on standard input.")
    inject.add_argument("--config", metavar="FILE", required=True, help="the sidecar's configuration")
    inject.add_argument("--image", required=True, help="the sidecar's image")
    inject.add_argument(
        "--only", metavar="[KIND/]NAME", action="append", help="just this workload, of any kind; repeatable"
    )
    inject.add_argument("--cpu", metavar="QUANTITY", help="the sidecar's request, and limit if it needs one")
    inject.add_argument("--memory", metavar="QUANTITY", help="the sidecar's request and limit")

    command("kubeconfig", "Print a kubeconfig that points any client at the sidecar.", _url_flag)
    return parser


def config_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument

    def add_list(flag: str, metavar: str, about: str) -> None:
        add(flag, metavar=metavar, action="append", help=f"{about}; repeatable, or comma-separated")

    def add_switch(flag: str, about: str) -> None:
        add(flag, action=BooleanOptionalAction, help=about)

    add("--config", metavar="FILE", default=_variable("--config"), help="YAML; reloaded when it changes")
    add_list("--resource", "R", "such as v1/pods")
    add_list("--on-demand", "PATTERN", 'cache what is read, such as "*.example.com" or "*"')
    add("--listen", metavar="ADDRESS", help="default 127.0.0.1:8080; also [::1]:8080 or unix:/path")
    add(
        "--metrics-listen",
        metavar="ADDRESS",
        help="serve only /metrics and the probes here too, such as :9090",
    )
    add("--tls-listen", metavar="ADDRESS", help="serve HTTPS too, for in-cluster clients: 127.0.0.1:6443")
    add("--client-dir", metavar="DIR", help="keep ca.crt, token and namespace here, for clients to mount")
    add("--tls-dir", metavar="DIR", help="keep the certificate and key here; default a temporary folder")
    add_switch("--allow-writes", "forward writes, and read your own")
    add_switch("--allow-tunnels", "forward exec, attach, portforward and proxy")
    add_switch("--allow-remote", "let --listen and --tls-listen be other than loopback")
    add_list("--allow-users", "UID", "who may connect beside you and root: uids, or any")
    fallbacks = "else KUBECONFIG, the pod's service account, or ~/.kube/config"
    add("--kubeconfig", metavar="FILE", default=_variable("--kubeconfig"), help=fallbacks)
    add("--context", metavar="NAME", default=_variable("--context"), help="else the current one")


def _log_flags(parser: ArgumentParser) -> None:
    _choice(parser, "--log-level", "debug", "info", "warning", "error", default="info")
    _choice(parser, "--log-format", "text", "json", default="text")
    parser.add_argument(
        "--access-log", action=BooleanOptionalAction, help="log each request, with its Cache-Status"
    )


def _url_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--url", default=_variable("--url") or DEFAULT_URL, help="the sidecar; default %(default)s"
    )


def _choice(parser: ArgumentParser, flag: str, *choices: str, default: str) -> None:
    """argparse checks `choices` on flags alone, and `type` on a variable's value too."""

    def one_of(text: str) -> str:
        if text.lower() not in choices:
            raise ArgumentTypeError(f"{text!r} is not one of {', '.join(choices)}")
        return text.lower()

    given = _variable(flag) or default
    parser.add_argument(flag, type=one_of, choices=choices, default=given, help=f"default {default}")


def _variable(flag: str) -> str | None:
    return os.environ.get(f"CACHESVC_{flag.removeprefix('--').replace('-', '_').upper()}") or None


def _seconds(text: str) -> float:
    from cachesvc.kube.durations import parse_duration  # All of `kube` comes with it, which --help can spare.

    try:
        return parse_duration(f"{text}s" if text[-1:].isdigit() else text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a duration; write it like 30s or 5m") from None
