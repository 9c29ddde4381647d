"""A running server gives a backup to whoever owns its state directory, who could read it all anyway."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncGenerator
from pathlib import Path

from crannog.control.control import Control
from crannog.control.people.workspaces import FIRST_WORKSPACE
from crannog.control.principal import Principal
from crannog.model import wire
from crannog.model.errors import CrannogError, UnreachableError, from_wire
from crannog.model.home import SocketPath

_NAME = "backup.sock"


def offer_backups(control: Control, state: Path) -> None:
    """For as long as the loop runs."""

    async def give(client: socket.socket) -> None:
        with client, contextlib.suppress(ConnectionError):
            try:
                operator = Principal(FIRST_WORKSPACE, f"uid {os.geteuid()}")
                control.audit.record(operator, "create_backup", _NAME)
                async with contextlib.aclosing(control.backups.stream()) as chunks:
                    async for chunk in chunks:
                        await loop.sock_sendall(client, wire.join([(wire.DATA, chunk)]))
                await loop.sock_sendall(client, wire.message(wire.END, {}))
            except CrannogError as error:
                await loop.sock_sendall(client, wire.error_message(error))

    async def accept() -> None:
        with listener:
            while True:
                try:
                    control.in_background(give((await loop.sock_accept(listener))[0]))
                except OSError:  # Out of descriptors, for now.
                    await asyncio.sleep(1)

    loop = asyncio.get_running_loop()
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    (state / _NAME).unlink(missing_ok=True)
    os.fchmod(listener.fileno(), 0o600)
    with SocketPath(str(state / _NAME)) as path:
        listener.bind(path)
    listener.listen()
    control.in_background(accept())


async def ask_for_backup(state: Path) -> AsyncGenerator[bytes | memoryview, None]:
    loop, decoder = asyncio.get_running_loop(), wire.Decoder()
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as server:
        try:
            with SocketPath(str(state / _NAME)) as path:
                server.connect(path)
        except (FileNotFoundError, ConnectionRefusedError):
            raise UnreachableError(
                f"{state} is in use, but not by a server that answers.",
                "Try again once the server has started and leads, or the other backup has ended.",
            ) from None
        while chunk := await loop.sock_recv(server, wire.CHUNK):
            for kind, data in decoder.feed(chunk):
                if kind == wire.END:
                    return
                if kind == wire.ERROR:
                    raise from_wire(**wire.parse(bytes(data)))
                yield data
    raise UnreachableError("The server stopped before the backup was whole.")
