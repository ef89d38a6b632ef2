"""The flags that several commands share, and the environment variables that stand in for them."""

import argparse
import os

from cachesvc.kube.durations import parse_duration

DEFAULT_URL = "http://127.0.0.1:8080"


def config_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", metavar="FILE", default=_variable("--config"), help="YAML; reloaded when it changes")
    add("--resource", metavar="R", action="append", help="such as v1/pods; repeatable, or comma-separated")
    add(
        "--on-demand",
        metavar="PATTERN",
        action="append",
        help='cache what is read, such as "*.example.com" or "*"; repeatable, or comma-separated',
    )
    add("--listen", metavar="ADDRESS", help="default 127.0.0.1:8080; also [::1]:8080 or unix:/path")
    add(
        "--metrics-listen",
        metavar="ADDRESS",
        help="serve only /metrics and the probes here too, such as :9090",
    )
    add("--tls-listen", metavar="ADDRESS", help="serve HTTPS too, for in-cluster clients: 127.0.0.1:6443")
    add("--client-dir", metavar="DIR", help="keep ca.crt, token and namespace here, for clients to mount")
    add("--tls-dir", metavar="DIR", help="keep the certificate and key here; default a temporary folder")
    add("--allow-writes", action=argparse.BooleanOptionalAction, help="forward writes, and read your own")
    add(
        "--allow-tunnels",
        action=argparse.BooleanOptionalAction,
        help="forward exec, attach, portforward and proxy",
    )
    add(
        "--allow-remote",
        action=argparse.BooleanOptionalAction,
        help="let --listen and --tls-listen be other than loopback",
    )
    add(
        "--allow-users",
        metavar="UID",
        action="append",
        help="who may connect beside you and root: uids, or any; repeatable, or comma-separated",
    )


def cluster_flags(parser: argparse.ArgumentParser) -> None:
    fallbacks = "else KUBECONFIG, the pod's service account, or ~/.kube/config"
    parser.add_argument("--kubeconfig", metavar="FILE", default=_variable("--kubeconfig"), help=fallbacks)
    parser.add_argument(
        "--context", metavar="NAME", default=_variable("--context"), help="else the current one"
    )


def log_flags(parser: argparse.ArgumentParser) -> None:
    _choice(parser, "--log-level", "debug", "info", "warning", "error", default="info")
    _choice(parser, "--log-format", "text", "json", default="text")
    parser.add_argument(
        "--access-log", action=argparse.BooleanOptionalAction, help="log each request, with its Cache-Status"
    )


def url_flag(parser: argparse.ArgumentParser) -> None:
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


def is_on(parser: argparse.ArgumentParser, flag: str, given: bool | None) -> bool:
    if given is not None:
        return given
    text = (_variable(flag) or "false").strip().lower()
    if text not in ("true", "1", "yes", "false", "0", "no"):
        parser.error(f"{_variable_name(flag)}: {text!r} is not true or false")
    return text in ("true", "1", "yes")


def seconds(text: str) -> float:
    try:
        return parse_duration(f"{text}s" if text[-1:].isdigit() else text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration; write it like 30s or 5m") from None
