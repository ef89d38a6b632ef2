"""Throwaway certificate authorities."""

import base64
import ipaddress
import ssl
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import NameOID

# nsCertType=client, which Go ignores.
_NS_CLIENT = x509.UnrecognizedExtension(x509.ObjectIdentifier("2.16.840.1.113730.1.1"), b"\x03\x02\x07\x80")


@dataclass
class Pair:
    """A certificate and its key, as PEM."""

    certificate: str
    key: str

    @property
    def inline(self):
        """As a kubeconfig's user."""
        return {"client-certificate-data": as_data(self.certificate), "client-key-data": as_data(self.key)}

    def write(self, folder):
        """As a kubeconfig's user."""
        (folder / "tls.crt").write_text(self.certificate)
        (folder / "tls.key").write_text(self.key)
        return {"client-certificate": str(folder / "tls.crt"), "client-key": str(folder / "tls.key")}

    def serve(self, folder, context=None):
        """Given a `context`, replaces its certificate."""
        context = context or ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self.write(folder).values())
        return context


class Authority:
    """Like many clusters' CAs, it has no key usage or key identifiers, which strict X.509 checks demand."""

    def __init__(self, parent=None, rsa_bits=None):
        self._key, self._name = _key(rsa_bits), _name(f"ca-{uuid.uuid4().hex}")
        self.pem = (parent or self)._sign(self._name, self._key, x509.BasicConstraints(True, None))

    def server(self, *hosts, client_only=False):
        extensions = [x509.SubjectAlternativeName([_host(host) for host in hosts])]
        return self._issue(_name("server"), _key(), *extensions, *([_NS_CLIENT] if client_only else []))

    def client(self, user, group="system:masters", rsa_bits=None):
        usage = x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.CLIENT_AUTH])
        name = _name(user, x509.NameAttribute(NameOID.ORGANIZATION_NAME, group))
        return self._issue(name, _key(rsa_bits), usage)

    def _issue(self, name, key, *extensions):
        pem = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return Pair(self._sign(name, key, *extensions), pem.decode())

    def _sign(self, name, key, *extensions):
        now, day = datetime.now(UTC), timedelta(days=1)
        draft = x509.CertificateBuilder(
            self._name, name, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        for extension in extensions:
            draft = draft.add_extension(extension, critical=False)
        signed = draft.sign(self._key, hashes.SHA256())
        return signed.public_bytes(serialization.Encoding.PEM).decode()


def as_data(pem):
    return base64.b64encode(pem.encode()).decode()


def _key(rsa_bits=None):
    return rsa.generate_private_key(65537, rsa_bits) if rsa_bits else ec.generate_private_key(ec.SECP256R1())


def _name(common_name, *others):
    return x509.Name([*others, x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _host(host):
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
