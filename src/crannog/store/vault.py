"""Encrypts what must not lie in the store as it is. The key is in a file of its own."""

import base64
import functools
import hmac
import os
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from crannog.model.errors import CrannogError, from_os_error
from crannog.model.whole_file import write_durably

_KEY_BYTES = 32
_NONCE_BYTES = 12


class Vault:
    """`context` says whose value it is, so that one moved to another record does not open."""

    def __init__(self, key_file: Path) -> None:
        self._key_file = key_file

    def seal(self, value: str, context: str) -> str:
        nonce = os.urandom(_NONCE_BYTES)
        return base64.b64encode(
            nonce + self._cipher.encrypt(nonce, value.encode(), context.encode())
        ).decode()

    def unseal(self, sealed: str, context: str) -> str:
        data = base64.b64decode(sealed)
        try:
            return self._cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], context.encode()).decode()
        except InvalidTag:
            raise CrannogError(
                f"The key in {self._key_file} is not the one that encrypted {context}.",
                "Put the old file back, or set the value again.",
            ) from None

    def fingerprint(self, value: str, context: str) -> str:
        """Keyed, so that a weak password cannot be guessed from it."""
        return hmac.digest(self._derived("fingerprint"), f"{context}\0{value}".encode(), "sha256").hex()[:12]

    def seed(self, purpose: str) -> bytes:
        """For a key that every server with this key file must arrive at."""
        return self._derived(f"seed of {purpose}")

    @functools.cached_property
    def _cipher(self) -> AESGCM:
        return AESGCM(self._derived("encryption"))

    def _derived(self, purpose: str) -> bytes:
        return hmac.digest(self._key, purpose.encode(), "sha256")

    @functools.cached_property
    def _key(self) -> bytes:
        try:
            if not self._key_file.exists():
                write_durably(str(self._key_file), os.urandom(_KEY_BYTES).hex().encode())
            key = self._key_file.read_bytes().strip()
        except OSError as error:
            raise from_os_error(error, str(self._key_file)) from None
        if len(key) < _KEY_BYTES:
            raise CrannogError(f"The key in {self._key_file} is shorter than {_KEY_BYTES} bytes.")
        return key
