"""E2B's key and tokens. Each is a member's key, signed for one purpose, and so none is stored."""

import functools
import hmac
import re

from crannog.control.people.keys import Keys
from crannog.control.principal import Principal
from crannog.gateway.limits import Pace
from crannog.model.errors import UnauthenticatedError
from crannog.store.vault import Vault

_LOCAL = "0" * 12
_KEY = re.compile(r"e2b_([0-9a-f]{12})([0-9a-f]{48})")  # Older clients take no other form.
_TOKEN = re.compile(r"crntoken_([0-9a-f]{12})_([0-9a-f]{48})")
_API = "api"
_WASTED_HASHES_PER_SECOND = 5000
_MAX_ADDRESSES = 10_000


def key_id_of(principal: Principal) -> str:
    return principal.key.removeprefix("key-") if principal.key else _LOCAL


def for_access(sandbox_id: str) -> str:
    return f"access to {sandbox_id}"


def for_traffic(sandbox_id: str) -> str:
    return f"traffic of {sandbox_id}"


def for_hosts(sandbox_id: str) -> str:
    return f"hosts of {sandbox_id}"


class Tokens:
    def __init__(self, keys: Keys, vault: Vault) -> None:
        self._keys = keys
        self._vault = vault
        self.local: tuple[Principal, str] | None = None  # The local user and their secret, while it is on.
        self._paces: dict[str, Pace] = {}

    def pace_of(self, address: str) -> Pace:
        """For the tokens that are tried in vain on its behalf."""
        if len(self._paces) > _MAX_ADDRESSES:
            self._paces.clear()
        return self._paces.setdefault(address, Pace(_WASTED_HASHES_PER_SECOND))

    def key(self, principal: Principal) -> str:
        return f"e2b_{self.label(key_id_of(principal), _API)}"

    def label(self, key_id: str, purpose: str) -> str:
        """A token that can be part of a host's name."""
        return key_id + self._proof(key_id, purpose)

    def token(self, key_id: str, purpose: str) -> str:
        return f"crntoken_{key_id}_{self._proof(key_id, purpose)}"

    def behind_key(self, key: str) -> Principal:
        if principal := self._behind(_KEY.fullmatch(key), _API):
            return principal
        raise UnauthenticatedError(
            "The API key is missing, unknown or revoked.", 'Run `eval "$(crannog e2b env)"`.'
        )

    def behind_token(self, token: str, purpose: str) -> Principal:
        """With the present rights of the key that it was made for."""
        if principal := self._behind(_TOKEN.fullmatch(token), purpose):
            return principal
        raise UnauthenticatedError("The access token is missing, wrong or revoked.")

    def behind_label(self, label: str, purpose: str) -> Principal:
        return self.behind_token(f"crntoken_{label[:12]}_{label[12:]}", purpose)

    def _behind(self, match: re.Match[str] | None, purpose: str) -> Principal | None:
        if not match or not hmac.compare_digest(match[2], self._proof(match[1], purpose)):
            return None
        if match[1] == _LOCAL:
            return self.local[0] if self.local else None
        try:
            return self._keys.principal_by_id(f"key-{match[1]}")
        except UnauthenticatedError:
            return None

    def _proof(self, key_id: str, purpose: str) -> str:
        secret = self.local[1].encode() if self.local else self._seed
        return hmac.digest(secret, f"{key_id} {purpose}".encode(errors="replace"), "sha256").hex()[:48]

    @functools.cached_property
    def _seed(self) -> bytes:
        return self._vault.seed("E2B's tokens")
