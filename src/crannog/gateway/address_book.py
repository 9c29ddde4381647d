"""The synthetic address of each name that one sandbox has looked up."""

import logging
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from crannog.gateway.names import canonical_name
from crannog.model.addresses import FIRST_SYNTHETIC_ADDRESS, SYNTHETIC_NETWORK

MAX_NAMES = 4096
SYNTHETIC = IPv4Network(SYNTHETIC_NETWORK)

_FIRST = IPv4Address(FIRST_SYNTHETIC_ADDRESS)
_POOL_SIZE = int(SYNTHETIC.broadcast_address) - int(_FIRST)

log = logging.getLogger(__name__)


class AddressBook:
    """Kept in a file too, because programs remember an answer for longer than a gateway may live.

    Addresses go by a serial number, so a forgotten one is not given to another name until the
    whole pool has been used.
    """

    def __init__(self, state_dir: str | Path, first_serial: int = 0) -> None:
        self._path = Path(state_dir, "names")
        self._serials: dict[str, int] = {}  # The least recently used comes first.
        self._names: dict[IPv4Address, str] = {}
        self._next_serial = first_serial
        self._file_is_current = False
        self._load()

    def address_of(self, name: str) -> IPv4Address:
        if name not in self._serials:
            self._assign(name)
        return _address(self._touch(name))

    def name_of(self, address: IPv4Address) -> str | None:
        if name := self._names.get(address):
            self._touch(name)
        return name

    def _touch(self, name: str) -> int:
        serial = self._serials[name] = self._serials.pop(name)
        return serial

    def _assign(self, name: str) -> None:
        if len(self._serials) >= MAX_NAMES:
            for stale in list(self._serials)[: MAX_NAMES // 2]:
                del self._names[_address(self._serials.pop(stale))]
            self._file_is_current = False
        while _address(self._next_serial) in self._names:
            self._next_serial += 1
        self._remember(name, self._next_serial)
        try:
            self._save(name)
        except OSError as error:
            # A full disk should not take the network down too.
            self._file_is_current = False
            log.warning("Cannot save %s: %s", self._path, error)

    def _remember(self, name: str, serial: int) -> None:
        self._serials[name] = serial
        self._names[_address(serial)] = name
        self._next_serial = max(self._next_serial, serial + 1)

    def _save(self, newest: str) -> None:
        if self._file_is_current:
            with self._path.open("a") as file:
                file.write(self._line(newest))
            return
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self._path.with_suffix(".new")
        draft.write_text("".join(map(self._line, self._serials)))
        draft.replace(self._path)
        self._file_is_current = True

    def _line(self, name: str) -> str:
        return f"{self._serials[name]} {name}\n"

    def _load(self) -> None:
        try:
            # What follows the last newline is a line that a crash cut short.
            for line in self._path.read_text().split("\n")[:-1]:
                serial, name = line.split()
                self._remember(canonical_name(name), int(serial))
        except FileNotFoundError:
            pass
        except (OSError, ValueError) as error:
            log.warning("Cannot read all of %s: %s", self._path, error)


def _address(serial: int) -> IPv4Address:
    return _FIRST + serial % _POOL_SIZE
