import asyncio
import socket
from unittest import mock

import pytest

from crannog import PathNotFoundError
from crannog.control.guests.errands import Errands
from crannog.model import wire


def test_a_missing_path_is_not_taken_for_a_stopped_sandbox():
    ours, guest = socket.socketpair()
    ours.setblocking(False)
    with guest, pytest.raises(PathNotFoundError, match="/none"):
        guest.sendall(wire.message(wire.ERROR, PathNotFoundError("/none is missing.").to_wire()))
        errands = Errands(mock.Mock(connect=lambda _: ours), None)
        asyncio.run(errands.on_files(mock.Mock(), "stat", path="/none"))
