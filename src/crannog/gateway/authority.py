"""The certificate authority that sandboxes trust, and with which the gateway opens TLS."""

import functools
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from crannog.gateway.channels import load_identity
from crannog.gateway.names import Host
from crannog.model.whole_file import write_durably

_AUTHORITY_DAYS = 30 * 365
_LEAF_DAYS = 90
_CACHED_LEAVES = 256
_USAGES = (
    "digital_signature content_commitment key_encipherment data_encipherment key_agreement "
    "key_cert_sign crl_sign encipher_only decipher_only"
)


def load_or_create(path: Path) -> bytes:
    """Its key and certificate as PEM. It is kept, since running programs have read the certificate."""
    if not path.exists():
        write_durably(str(path), _create(ec.generate_private_key(ec.SECP256R1())))
    return path.read_bytes()


def derive(seed: bytes) -> bytes:
    """Its key and name follow from the seed, so whoever trusts one of these trusts them all."""
    return _create(ec.derive_private_key(int.from_bytes(seed[:31]) + 1, ec.SECP256R1()))


def identity(seed: bytes) -> bytes:
    """A key and a certificate for a peer to pin. The same seed gives the same bytes."""
    key, name = ed25519.Ed25519PrivateKey.from_private_bytes(seed), _name("Crannog link")
    valid = datetime(2000, 1, 1), datetime(9999, 1, 1)
    return _pem(key, x509.CertificateBuilder(name, name, key.public_key(), 1, *valid).sign(key, None))


def _create(key: ec.EllipticCurvePrivateKey) -> bytes:
    identifier = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    # Named apart, since a host may trust another Crannog's authority as well.
    name = _name(f"Crannog gateway {identifier.digest.hex()[:12]}")
    certificate = (
        _begin(name, name, key, _AUTHORITY_DAYS, "key_cert_sign")
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(identifier, critical=False)
    )
    return _pem(key, certificate.sign(key, hashes.SHA256()))


def certificate_in(pem: bytes) -> bytes:
    return x509.load_pem_x509_certificate(pem).public_bytes(serialization.Encoding.PEM)


class Authority:
    def __init__(self, pem: bytes) -> None:
        key = serialization.load_pem_private_key(pem, None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        self._key = key
        self._name = x509.load_pem_x509_certificate(pem).subject
        self._leaf_key = ec.generate_private_key(ec.SECP256R1())
        self._context = functools.lru_cache(_CACHED_LEAVES)(self._make_context)

    def context_for(self, host: Host) -> ssl.SSLContext:
        """To answer as that host. Its certificate is renewed each day."""
        return self._context(host, datetime.now(UTC).date())

    def _make_context(self, host: Host, _day: object) -> ssl.SSLContext:
        names = [x509.DNSName(host) if isinstance(host, str) else x509.IPAddress(host)]
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        certificate = (
            _begin(_name(str(host)[:64]), self._name, self._leaf_key, _LEAF_DAYS, "digital_signature")
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(issuer, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.num_tickets = 0
        load_identity(context, _pem(self._leaf_key, certificate))
        return context


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _begin(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, days: int, usage: str
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(1),
        now + timedelta(days),
    ).add_extension(x509.KeyUsage(**{name: name == usage for name in _USAGES.split()}), critical=True)


def _pem(key: ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey, certificate: x509.Certificate) -> bytes:
    pem = serialization.Encoding.PEM
    plain = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return plain + certificate.public_bytes(pem)
