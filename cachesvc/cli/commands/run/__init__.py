"""`cachesvc run`: a sidecar for as long as one command runs."""

import contextlib
import os
import re
import resource
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import cachesvc
from cachesvc.cli.commands.kubeconfig import kubeconfig_for
from cachesvc.cli.commands.run.children import Children
from cachesvc.cli.commands.run.janitor import kubeconfig_in
from cachesvc.cli.commands.run.report import (
    check_suggestion_file,
    has_content,
    summary_lines,
    write_suggestion,
)
from cachesvc.cli.output import say
from cachesvc.cli.remote import NoAnswerError, ask, ask_json
from cachesvc.config.errors import ConfigError

_OWN_ARGUMENTS = ("command", "arguments", "suggest")
# As env and timeout exit.
OWN_FAILURE, _CANNOT_EXECUTE, _NOT_FOUND = 125, 126, 127
_POLL_SECONDS = 0.02
_EXPLAIN_WAIT_AFTER, _LONGEST_WAIT = 5.0, 60.0


def run(args: Namespace) -> int:
    command = command_in(args)
    if args.suggest is not None:
        check_suggestion_file(Path(args.suggest))
    return exit_as(run_with_sidecar(args, command))


def command_in(args: Namespace) -> list[str]:
    """Raises ConfigError if it could not be run."""
    command: list[str] = args.arguments[1:] if args.arguments[:1] == ["--"] else args.arguments
    if not (command and command[0]):
        raise ConfigError(f"name a command, as in: cachesvc {args.command} -- kubectl get pods -o json")
    if (args.listen or "").startswith("unix:"):
        raise ConfigError("--listen: a kubeconfig cannot name a unix socket; write it like 127.0.0.1:8080")
    return command


def run_with_sidecar(args: Namespace, command: list[str]) -> int:
    """The exit status, which is below zero for a signal."""
    with Children(shows_whole_log=bool(args.log_level or args.access_log)) as children:
        children.start_sidecar(list(_sidecar_command(args, children.url_file)))
        return _run_under_sidecar(args, command, children)


def _run_under_sidecar(args: Namespace, command: list[str], children: Children) -> int:
    environment = _environment(args)
    url = _wait_until_ready(children)
    if number := children.pending_signal():
        return -number
    if url is None:
        return 2 if children.sidecar_status == 2 else _sidecar_ended(children)
    try:
        namespace = ask_json(url, "summary", _LONGEST_WAIT)["namespace"]
    except NoAnswerError as error:
        say(str(error))
        return OWN_FAILURE
    kubeconfig = kubeconfig_in(children.folder)
    kubeconfig.touch(0o600)  # Helm warns of any other mode.
    kubeconfig.write_text(kubeconfig_for(url, namespace))
    given = {"KUBECONFIG": str(kubeconfig), "CACHESVC_URL": url}
    command = [re.sub(r"\$\((KUBECONFIG|CACHESVC_URL)\)", lambda it: given[it[1]], word) for word in command]
    try:
        children.start_command(command, environment | given)
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        say(f"cannot run {command[0]}: {'command not found' if is_missing else error.strerror}")
        return _NOT_FOUND if is_missing else _CANNOT_EXECUTE
    if (status := children.wait_for_command()) is None:
        return _sidecar_ended(children)
    # The summary comes first, but must count the suggestion's requests too.
    has_failed, about_suggestion = (False, []) if args.suggest is None else _suggest(url, Path(args.suggest))
    _summarize(url, children.log.hidden)
    for line in about_suggestion:
        say(line)
    return status or (OWN_FAILURE if has_failed else 0)


def _sidecar_command(args: Namespace, url_file: Path) -> Iterator[str]:
    # Without -P, a yaml.py in the user's folder would be imported.
    is_in_this_folder = Path(cachesvc.__file__).parent.parent == Path.cwd()
    yield from (sys.executable, *([] if is_in_this_folder else ["-P"]), "-m", "cachesvc", "serve")
    own = {"listen": args.listen or "127.0.0.1:0", "url_file": url_file}
    if not args.listen:
        yield "--port-of-cluster"
    for key, value in (vars(args) | own).items():
        flag = key.replace("_", "-")
        if key in _OWN_ARGUMENTS or value is None:
            continue
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
        else:
            yield from (f"--{flag}={each}" for each in (value if isinstance(value, list) else [value]))


def _wait_until_ready(children: Children) -> str | None:
    """The sidecar's address. None if it has ended, or a signal has come."""
    began, has_explained = time.monotonic(), False
    while not (children.pending_signal() or children.sidecar_has_ended()):
        if url := children.sidecar_url():
            with contextlib.suppress(NoAnswerError):
                code, body = ask(url, "/readyz", timeout=2)
                if code == 200:
                    return url
                if time.monotonic() - began > _LONGEST_WAIT:
                    say("still not ready; starting the command, whose reads are forwarded meanwhile")
                    return url
                if time.monotonic() - began > _EXPLAIN_WAIT_AFTER and not has_explained:
                    has_explained = True
                    say(f"waiting up to {_LONGEST_WAIT:.0f}s: {'; '.join(body.splitlines()[:4])}")
        time.sleep(_POLL_SECONDS)
    return None


def _environment(args: Namespace) -> dict[str, str]:
    """This sidecar's settings must not reach one that the command starts."""
    # Only now, so that pydantic loads while the sidecar starts.
    from cachesvc.config.load import variable_name
    from cachesvc.config.schema import Config

    used = {variable_name(key) for key in (*vars(args), *Config.model_fields) if key not in _OWN_ARGUMENTS}
    environment = {name: value for name, value in os.environ.items() if name not in used}
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment):
        # Only Go's clients spare loopback by themselves.
        spared = environment.get("no_proxy") or environment.get("NO_PROXY")
        for name in ("no_proxy", "NO_PROXY"):
            if (hosts := environment.get(name) or spared) != "*":
                environment[name] = ",".join(filter(None, [hosts, "127.0.0.1"]))
    return environment


def _summarize(url: str, hidden_warnings: int) -> None:
    try:
        for line in summary_lines(ask_json(url, "summary", _LONGEST_WAIT)):
            say(line)
    except NoAnswerError as error:
        say(str(error))
    if hidden_warnings:
        say(f"the sidecar logged {hidden_warnings} more warnings; --log-level=warning shows them")


def _suggest(url: str, path: Path) -> tuple[bool, list[str]]:
    """Whether it failed, and what to say."""
    config = ""
    try:
        suggestion = ask_json(url, "suggestion?oneRun=true", _LONGEST_WAIT)
        if not suggestion["items"] and has_content(path):
            return False, [f"left {path} as it is, since no read could be cached"]
        config = suggestion["config"]
        write_suggestion(path, config)
    except (NoAnswerError, ConfigError, OSError) as error:
        # The command may have run for hours to get it.
        with contextlib.suppress(OSError):
            os.write(2, config.encode())
        return True, [f"{path} was not written: {error}"]
    return False, [*filter(None, [suggestion["verdict"]]), f"wrote {path}; use it with --config"]


def _sidecar_ended(children: Children) -> int:
    children.log.finish()
    status = children.sidecar_status or 0
    how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    say(f"the sidecar {how}, so the command cannot go on")
    return OWN_FAILURE


def exit_as(status: int) -> int:
    """A shell ends a loop on Ctrl-C only if its child dies of the signal."""
    if status >= 0:
        return status
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # SIGKILL has no handler to remove.
        signal.signal(-status, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
    os.kill(os.getpid(), -status)
    return 128 - status
