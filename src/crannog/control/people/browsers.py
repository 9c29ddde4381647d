"""Browsers that are signed in, and the one-time links that sign one in.

A session stands for a key, whose present rights it has. A server keeps it in that key's record. The local
daemon keeps it in memory, since once it has gone anyone can listen on its port and ask the browser for it.
"""

import secrets
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from crannog.control.people.keys import Keys, digest_of
from crannog.control.principal import Principal
from crannog.model.dashboard import Link
from crannog.model.errors import ForbiddenError, UnauthenticatedError

SESSION_SECONDS = 7 * 86400
LINK_SECONDS = 600
MAX_FOR_EACH_KEY = 50  # Of sessions, and of links. The oldest gives way.

LINK_PREFIX = "crnlink_"
HINT = "Sign in again. `crannog ui` makes a link."


class Credential(NamedTuple):
    """It takes all three to find a session."""

    cookie: str
    proof: str
    origin: str


class _Pass(NamedTuple):
    principal: Principal
    expires_at: float
    for_own_user: bool = False


class Browsers:
    def __init__(self, keys: Keys, clock: Callable[[], float]) -> None:
        self._keys = keys
        self._clock = clock
        self._links: dict[str, _Pass] = {}
        self._sessions = {
            digest: _Pass(Principal(key.workspace, key.owner, frozenset(), key=key.name), expires_at)
            for key in keys
            for digest, expires_at in key.browsers
        }

    def make_link(self, principal: Principal, origin: str | None, *, for_own_user: bool) -> Link:
        token, expires_at = _secret(LINK_PREFIX), self._clock() + LINK_SECONDS
        self._enter(self._links, digest_of(token), _Pass(principal, expires_at, for_own_user))
        return Link(origin, token, datetime.fromtimestamp(expires_at, UTC))

    def redeem(self, token: str, is_own_user: Callable[[], bool]) -> Principal:
        link = self._links.get(digest := digest_of(token))
        if not link or link.expires_at <= self._clock():
            raise UnauthenticatedError("The link was used already, or has expired.", HINT)
        if link.for_own_user and not is_own_user():
            raise ForbiddenError(
                "The link is for the user who ran `crannog ui`.",
                "`crannog ui --no-open` prints one for anyone.",
            )
        del self._links[digest]
        return self._as_of_now(link.principal)

    def sign_in(self, principal: Principal, origin: str) -> tuple[Credential, float]:
        """With the time at which it ends."""
        credential = Credential(_secret("crnweb_"), _secret("crnproof_"), origin)
        expires_at = self._clock() + SESSION_SECONDS
        if key_ends := self._keys.identify(principal).expires_at:
            expires_at = min(expires_at, key_ends.timestamp())
        self._enter(self._sessions, _digest(credential), _Pass(principal, expires_at))
        self._save(principal)
        return credential, expires_at

    def knows(self, credential: Credential) -> bool:
        return _digest(credential) in self._sessions

    def authenticate(self, credential: Credential) -> Principal:
        session = self._sessions[_digest(credential)]
        if session.expires_at <= self._clock():
            raise UnauthenticatedError("The browser's session has expired.", HINT)
        return self._as_of_now(session.principal)

    def sign_out(self, credential: Credential) -> None:
        self._save(self._sessions.pop(_digest(credential)).principal)

    def _as_of_now(self, principal: Principal) -> Principal:
        return self._keys.principal_of(principal.workspace, principal.key) if principal.key else principal

    def _enter(self, passes: dict[str, _Pass], digest: str, new: _Pass) -> None:
        passes[digest], now = new, self._clock()
        keys = {None, *(key.name for key in self._keys)}  # Or revoked keys would multiply the limit.
        ended = {
            each for each, held in passes.items() if held.expires_at <= now or held.principal.key not in keys
        }
        of_key = [each for each, held in passes.items() if held.principal.key == new.principal.key]
        for each in ended.union(of_key[:-MAX_FOR_EACH_KEY]):
            del passes[each]

    def _save(self, principal: Principal) -> None:
        own = {
            digest: session.expires_at
            for digest, session in self._sessions.items()
            if session.principal.key == principal.key
        }
        self._keys.keep_browsers(principal, own)


def _secret(prefix: str) -> str:
    """In a key's shape, which previews withhold from sandboxes."""
    return f"{prefix}{secrets.token_hex(6)}_{secrets.token_hex(24)}"


def _digest(credential: Credential) -> str:
    return digest_of("\n".join(credential))
