"""Parses the command line. Each command's module is imported only when it runs."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Callable
from importlib.metadata import version

from cachesvc.kube.durations import parse_duration

DEFAULT_URL = "http://127.0.0.1:8080"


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
    if "access_log" in args and _is_on(parser, "--access-log", args.access_log):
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

    serve = command("serve", "Run the sidecar.", _config_flags, _cluster_flags)
    _choice(serve, "--log-level", "debug", "info", "warning", "error", default="info")
    _choice(serve, "--log-format", "text", "json", default="text")
    serve.add_argument(
        "--access-log", action=argparse.BooleanOptionalAction, help="log each request, with its Cache-Status"
    )

    demo = command("demo", "Serve sample objects from a real, local kube-apiserver.")
    demo.add_argument("--listen", metavar="ADDRESS", default="127.0.0.1:8080", help="default %(default)s")

    status = command("status", "Show a running sidecar's informers, queues, memory and misses.", _url_flag)
    status.add_argument("-o", "--output", choices=["table", "json"], default="table")

    verify = command(
        "verify", "Compare a running sidecar's cache with the apiserver, and repair it.", _url_flag
    )
    verify.epilog = "Exits 0 if all informers match, 1 on a mismatch, and 3 if a check could not be made."
    verify.add_argument("-o", "--output", choices=["text", "json"], default="text")
    verify.add_argument(
        "--timeout", type=_seconds, default="10m", metavar="DURATION", help="default %(default)s"
    )

    wait = command("wait", "Exit 0 once a running sidecar is ready, or 1 after the timeout.", _url_flag)
    wait.add_argument(
        "--timeout", type=_seconds, default="60s", metavar="DURATION", help="default %(default)s"
    )

    check = command("check", "Validate a configuration against the cluster.", _config_flags, _cluster_flags)
    check.add_argument("--offline", action="store_true", help="ask no cluster")

    rbac = command("rbac", "Print the least RBAC that a configuration needs.", _config_flags, _cluster_flags)
    rbac.add_argument("--service-account", metavar="NAMESPACE/NAME", required=True, help="who gets the roles")

    command("kubeconfig", "Print a kubeconfig that points any client at the sidecar.", _url_flag)
    return parser


def _config_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", metavar="FILE", default=_variable("--config"), help="YAML; reloaded when it changes")
    add("--resource", metavar="R", action="append", help="such as v1/pods; repeatable, or comma-separated")
    add("--listen", metavar="ADDRESS", help="default 127.0.0.1:8080; also [::1]:8080 or unix:/path")
    add(
        "--metrics-listen",
        metavar="ADDRESS",
        help="serve only /metrics and the probes here too, such as :9090",
    )
    add("--allow-writes", action=argparse.BooleanOptionalAction, help="forward writes, and read your own")
    add("--allow-remote", action=argparse.BooleanOptionalAction, help="let --listen be other than loopback")


def _cluster_flags(parser: argparse.ArgumentParser) -> None:
    fallbacks = "else KUBECONFIG, the pod's service account, or ~/.kube/config"
    parser.add_argument("--kubeconfig", metavar="FILE", default=_variable("--kubeconfig"), help=fallbacks)
    parser.add_argument(
        "--context", metavar="NAME", default=_variable("--context"), help="else the current one"
    )


def _url_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--url", default=_variable("--url") or DEFAULT_URL, help="the sidecar; default %(default)s"
    )


def _choice(parser: argparse.ArgumentParser, flag: str, *choices: str, default: str) -> None:
    """argparse checks `choices` on flags alone, and `type` on a variable's value too."""

    def one_of(text: str) -> str:
        if text.lower() not in choices:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(choices)}")
        return text.lower()

    parser.add_argument(
        flag, type=one_of, choices=choices, default=_variable(flag) or default, help=f"default {default}"
    )


def _variable(flag: str) -> str | None:
    return os.environ.get(_variable_name(flag)) or None


def _variable_name(flag: str) -> str:
    return f"CACHESVC_{flag.removeprefix('--').replace('-', '_').upper()}"


def _is_on(parser: argparse.ArgumentParser, flag: str, given: bool | None) -> bool:
    if given is not None:
        return given
    text = (_variable(flag) or "false").strip().lower()
    if text not in ("true", "1", "yes", "false", "0", "no"):
        parser.error(f"{_variable_name(flag)}: {text!r} is not true or false")
    return text in ("true", "1", "yes")


def _seconds(text: str) -> float:
    try:
        return parse_duration(f"{text}s" if text[-1:].isdigit() else text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration; write it like 30s or 5m") from None
