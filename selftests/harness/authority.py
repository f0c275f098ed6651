# SPDX-License-Identifier: Apache-2.0
"""A certificate authority for the mock servers."""

import datetime
import ipaddress
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

VALIDITY = datetime.timedelta(days=2)
PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self, directory, name="Mock root"):
        directory.mkdir(parents=True)
        self._directory = directory
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _distinguished(name)
        self.pem = self._sign(self._name, self._key, x509.BasicConstraints(True, None))

    def issue(self, *names):
        """Returns one file with a certificate for the names or addresses, and its key."""
        path = self._directory / f"{'+'.join(names)}.pem"
        if not path.exists():
            key = ec.generate_private_key(ec.SECP256R1())
            alternatives = x509.SubjectAlternativeName(map(_alternative_name, names))
            path.write_text(self._sign(_distinguished("Mock server"), key, alternatives)
                            + key.private_bytes(PEM, serialization.PrivateFormat.PKCS8,
                                                serialization.NoEncryption()).decode())
        return path

    def context(self, *names, alpn=("http/1.1",)):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.issue(*names))
        context.set_alpn_protocols(alpn)
        return context

    def _sign(self, subject, key, extension):
        now = datetime.datetime.utcnow()
        builder = x509.CertificateBuilder(self._name, subject, key.public_key(),
                                          x509.random_serial_number(), now - VALIDITY,
                                          now + VALIDITY)
        builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(PEM).decode()


def _distinguished(name):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


def _alternative_name(name):
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)
