"""The TLS listener's certificate. It outlasts a restart, because most clients read the CA only once."""

import contextlib
import fcntl
import logging
import os
import ssl
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cachesvc.config.errors import ConfigError
from cachesvc.incluster import files
from cachesvc.upstream.auth.tls import as_file, certificates_in

log = logging.getLogger(__name__)

# Some clients dial the address in their environment, and then verify the Service's name.
_USUAL_HOSTS = (
    *("127.0.0.1", "::1", "localhost"),
    *("kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"),
)
_EVERY_INTERFACE = ("", "0.0.0.0", "::")
_ISSUER = Path(__file__).with_name("issuer.py")
_ISSUER_TIMEOUT = 60


class Certificate(NamedTuple):
    context: ssl.SSLContext
    # The CA that signed it, as PEM.
    authority: bytes


class _UnusableError(Exception):
    pass


def load_or_issue(folder: Path, listen_host: str) -> Certificate:
    """The key and both certificates are one file, so that they can never be of different issues."""
    host = "127.0.0.1" if listen_host in _EVERY_INTERFACE else listen_host.lower().removesuffix(".")
    hosts = list(dict.fromkeys((*_USUAL_HOSTS, host)))
    path = folder / ("cachesvc.pem" if host in _USUAL_HOSTS else f"cachesvc-{host}.pem")
    with files.blaming("tlsDir", folder), _locked(folder):
        if (stored := files.read_own(path)) is not None:
            try:
                return _load(stored, host)
            except _UnusableError as problem:
                aside = path.rename(path.with_name(f"{path.name}.{time.time_ns()}.old"))
                log.warning(
                    "making a new certificate, so clients must read ca.crt again: %s; it is kept as %s",
                    f"{path} is unusable ({problem})",
                    aside.name,
                )
        issued = _issue(hosts)
        try:
            certificate = _load(issued, host)
        except _UnusableError as problem:
            raise ConfigError(f"tlsListen: cannot make a certificate for {host}: {problem}") from None
        files.replace(path, issued, 0o600)
        return certificate


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Sidecars that share a folder and start together must end up with the certificate that is stored."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Not every file system has locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _issue(hosts: list[str]) -> bytes:
    command = [sys.executable, "-P", str(_ISSUER), *hosts]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_ISSUER_TIMEOUT)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ConfigError(f"tlsListen: cannot make a certificate: {error}") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ConfigError(f"tlsListen: cannot make a certificate: {cause or f'exit {done.returncode}'}")
    return done.stdout


def _load(pem: bytes, host: str) -> Certificate:
    chain = certificates_in(pem)
    if len(chain) < 2:
        raise _UnusableError("it needs a key, a certificate and a CA")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client.verify_flags |= ssl.VERIFY_X509_STRICT
    try:
        with as_file(pem) as path:
            # With no password given, OpenSSL would ask the terminal for that of an encrypted key.
            context.load_cert_chain(path, password="")
        client.load_verify_locations(cadata=chain[-1].decode())
        _shake_hands(client, context, host)
    except ssl.SSLCertVerificationError as error:
        raise _UnusableError(error.verify_message) from None
    except (ssl.SSLError, ValueError):
        raise _UnusableError("its key or certificates are damaged") from None
    return Certificate(context, chain[-1])


def _shake_hands(client: ssl.SSLContext, server: ssl.SSLContext, host: str) -> None:
    """In memory. It checks the key, the dates and the name just as a client will."""
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    caller = client.wrap_bio(back, there, server_hostname=host)
    for side in (caller, server.wrap_bio(there, back, server_side=True)) * 2:
        with contextlib.suppress(ssl.SSLWantReadError):
            side.do_handshake()
    caller.do_handshake()
