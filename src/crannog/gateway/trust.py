"""The certificate authorities that the host trusts."""

import os
import re
import ssl
from collections.abc import Iterable
from pathlib import Path

_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Alpine, Arch
    "/etc/pki/tls/certs/ca-bundle.crt",  # Fedora
    "/etc/ssl/ca-bundle.pem",  # SUSE
)
_VARIABLES = ("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
# A private key may share the file, so certificates are picked out and the rest is dropped.
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


def host_ca_bundle(named_by_tools: Iterable[str | None]) -> bytes:
    """As PEM, each certificate once."""
    system = (*_SYSTEM_BUNDLES, ssl.get_default_verify_paths().openssl_cafile)
    paths = dict.fromkeys((*system, *map(os.environ.get, _VARIABLES), *named_by_tools))
    certificates = dict.fromkeys(found for path in filter(None, paths) for found in _certificates_in(path))
    return b"".join(certificate + b"\n" for certificate in certificates)


def _certificates_in(path: str) -> list[bytes]:
    try:
        return _CERTIFICATE.findall(Path(os.path.expanduser(path)).read_bytes().replace(b"\r\n", b"\n"))
    except OSError:
        return []
