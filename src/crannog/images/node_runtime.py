"""Fetches Node.js from its makers, or from a mirror with their layout, for an agent whose image has none."""

import contextlib
import hashlib
import platform
import re

import urllib3

from crannog.images.oci.transport import Transport, explain
from crannog.model.errors import UnreachableError

LONG_TERM_RELEASE = 24

_ARCHITECTURES = {"x86_64": "x64", "aarch64": "arm64"}
_MAX_BYTES = 200 << 20


def fetch_node(mirror: str, least: int, insecure: tuple[str, ...], ca_bundle: bytes) -> bytes:
    """The newest release of one line, as a checked .tar.gz. It blocks."""
    folder = f"{mirror}/latest-v{max(least, LONG_TERM_RELEASE)}.x"
    host, machine = mirror.split("/")[2], platform.machine()
    with contextlib.closing(Transport(host, insecure, lambda: ca_bundle, None)) as transport:

        def get(name: str) -> bytes:
            with transport.send(f"{folder}/{name}", {}) as response:
                if response.status != 200:
                    raise UnreachableError(f"{host} answers {response.status} for {name}.")
                try:
                    return bytes(response.read(_MAX_BYTES))
                except (OSError, urllib3.exceptions.HTTPError) as error:
                    raise explain(error, host) from None

        wanted = rf"^(\w{{64}}) +(node-v[\d.]+-linux-{_ARCHITECTURES.get(machine, machine)}\.tar\.gz)$"
        if not (listed := re.search(wanted, get("SHASUMS256.txt").decode(errors="replace"), re.MULTILINE)):
            raise UnreachableError(f"{host} lists no Node.js for {machine}.")
        archive = get(listed[2])
    if hashlib.sha256(archive).hexdigest() != listed[1]:
        raise UnreachableError(f"{listed[2]} from {host} does not match its checksum.")
    return archive
