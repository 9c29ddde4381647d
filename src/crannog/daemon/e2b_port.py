"""The local daemon's port for E2B's clients. It serves nothing else, and the next daemon opens it again."""

import asyncio
import logging
import secrets
import socket
from pathlib import Path

import msgspec

from crannog.api.calls.route import Server
from crannog.control.ports.preview_domain import PreviewDomain
from crannog.control.principal import Principal
from crannog.daemon.loopback import LOOPBACK, Loopback, bind
from crannog.model import codec
from crannog.model.errors import ConflictError, CrannogError
from crannog.model.whole_file import write_durably

logger = logging.getLogger(__name__)


class _Saved(msgspec.Struct):
    port: int
    secret: str  # The key and all tokens are made from it.


class E2bPort:
    def __init__(self, daemon: Server, owner: Principal, home: Path, loopback: Loopback) -> None:
        self._daemon, self._owner, self._loopback = daemon, owner, loopback
        self._file = home / "e2b.json"
        self._saved: _Saved | None = None
        self._server: asyncio.Server | None = None
        self._opening = asyncio.Lock()
        try:
            self._saved = codec.decode(self._file.read_bytes(), _Saved)
        except FileNotFoundError:
            pass
        except (CrannogError, OSError) as error:
            logger.error("%s: %s", self._file, error)

    async def reopen(self) -> None:
        """A program that has taken the port may have been sent the key, which is therefore revoked."""
        async with self._opening:
            if self._saved and not self._server:
                try:
                    await self._serve(bind(self._saved.port), self._saved)
                except ConflictError as error:
                    logger.warning("%s E2B's key is revoked; `crannog e2b env` gives another.", error.message)
                    self.close()

    async def open(self, port: int | None) -> str:
        """A new port gets a new key, since whoever has the old port is sent the old key."""
        await self.reopen()
        async with self._opening:
            if not (self._server and self._saved and port in (None, self._saved.port)):
                listener = bind(port or 0)
                self.close()
                saved = _Saved(listener.getsockname()[1], secrets.token_hex(32))
                write_durably(str(self._file), codec.encode(saved))
                self._saved = saved
                await self._serve(listener, saved)
            return f"http://{LOOPBACK}:{self._saved.port}"

    def close(self) -> None:
        self._file.unlink(missing_ok=True)
        if self._server:
            self._server.close()
        self._saved = self._server = self._daemon.control.e2b_tokens.local = None
        self._daemon.open_calls.review()

    async def _serve(self, listener: socket.socket, saved: _Saved) -> None:
        from crannog.api.e2b.hosts import with_e2b  # Most daemons never need it.

        self._daemon.control.e2b_tokens.local = self._owner, saved.secret
        domain = PreviewDomain("e2b.localhost", saved.port, is_tls=False)
        self._server = await self._loopback.serve(listener, with_e2b(self._daemon, domain), domain)
