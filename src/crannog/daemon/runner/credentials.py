"""The runner makes its own credentials, and stores each before the server hears its digest."""

import secrets
from pathlib import Path

from crannog.control.nodes.runner.protocol import digest_of
from crannog.model.runners import CREDENTIAL_FILE
from crannog.model.whole_file import write_durably

_MAX_UNCONFIRMED = 8


class Credentials:
    def __init__(self, home: Path) -> None:
        self._path = home / CREDENTIAL_FILE
        # The newest first. Until one has let the runner in, it is not known which the server has.
        self.held = self._path.read_text(errors="replace").split() if self._path.exists() else []

    def make(self) -> str:
        """Returns the new one's digest."""
        kept = self.held if len(self.held) <= _MAX_UNCONFIRMED else [*self.held[:-2], self.held[-1]]
        self._keep([f"crnrun_{secrets.token_hex(32)}", *kept])
        return digest_of(self.held[0])

    def confirm(self, credential: str) -> None:
        """Newer ones stay, since word of them may still be on its way."""
        if credential != self.held[-1]:
            self._keep(self.held[: self.held.index(credential) + 1])

    def _keep(self, held: list[str]) -> None:
        write_durably(str(self._path), "".join(f"{each}\n" for each in held).encode())
        self.held = held
