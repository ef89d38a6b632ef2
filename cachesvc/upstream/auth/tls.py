"""TLS contexts, and the true cause when OpenSSL refuses a certificate or key."""

import contextlib
import os
import re
import ssl
import tempfile
from collections.abc import Iterator
from typing import NoReturn

from cachesvc.config.errors import ConfigError
from cachesvc.upstream.auth.kubeconfig import Stanza

_KEY_SIZE = "an RSA key needs 2048 bits or more"
_CLIENT_PROBLEMS = {
    "EE_KEY_TOO_SMALL": f"its client key is too short; {_KEY_SIZE}",
    "CA_KEY_TOO_SMALL": f"a CA in its client certificate's chain has too short a key; {_KEY_SIZE}",
    "CA_MD_TOO_WEAK": "its client certificate is signed with SHA-1 or MD5; have it signed with SHA-256",
    "KEY_VALUES_MISMATCH": "its client certificate and key do not match",
    # The key is of another type than the certificate's.
    "NO_CERTIFICATE_ASSIGNED": "its client certificate and key do not match",
}
# By OpenSSL's X509_V_ERR code. Go accepts some of these, so kubectl may work where this fails.
_SERVER_HINTS = {
    26: "its certificate's nsCertType, keyUsage and extendedKeyUsage must allow a TLS server",
    66: _KEY_SIZE,
    67: _KEY_SIZE,
}


def verifying_context(cluster: Stanza, ca_file: str | None) -> ssl.SSLContext:
    # Not create_default_context: since Python 3.13 it refuses cluster CAs that kubectl accepts.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Like Go, trust a configured intermediate CA without its root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if cluster.get("insecure-skip-tls-verify"):
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif ca_file:
        try:
            context.load_verify_locations(ca_file)
        except ssl.SSLError:
            raise ConfigError("its certificate-authority is not valid PEM, or holds no certificate") from None
    elif cluster["server"].startswith("https"):
        context.load_default_certs()
    return context


def present_certificate(context: ssl.SSLContext, certificate_file: str, key_file: str | None) -> None:
    try:
        context.load_cert_chain(certificate_file, key_file, password=_refuse_encrypted_key)
    except ssl.SSLError as error:
        if problem := _CLIENT_PROBLEMS.get(error.reason):
            raise ConfigError(problem) from None
        if not key_file:
            raise ConfigError("its client certificate has no client-key beside it") from None
        if error.reason not in (None, "PEM_LIB"):
            raise ConfigError(f"OpenSSL refuses its client certificate or key ({error.reason})") from None
        raise ConfigError("its client certificate or key is not valid PEM") from None


def explain_refusal(error: Exception) -> str:
    """Why the apiserver's certificate was refused."""
    hint = _SERVER_HINTS.get(getattr(error, "verify_code", 0))
    return f"{error}; {hint}" if hint else str(error)


def certificates_in(pem: bytes) -> list[bytes]:
    """Without whatever else the file holds, such as a key."""
    blocks = re.findall(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----", pem)
    return [block + b"\n" for block in blocks]


@contextlib.contextmanager
def as_file(content: bytes) -> Iterator[str]:
    """A path, which is all that `ssl` takes. On Linux the file is in memory alone."""
    in_memory = hasattr(os, "memfd_create")
    with os.fdopen(os.memfd_create("pem"), "wb") if in_memory else tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        yield f"/proc/self/fd/{file.fileno()}" if in_memory else str(file.name)


def _refuse_encrypted_key() -> NoReturn:
    raise ConfigError("its client key is encrypted; decrypt it with openssl pkey")
