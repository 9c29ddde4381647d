"""One gateway process, and the daemon's end of its control socket."""

import asyncio
import collections
import logging
import socket
import subprocess
import sys
from collections.abc import Sequence

from msgspec import msgpack

from crannog.gateway import packets
from crannog.gateway.messages import Attach, Configure, Detach, Reply, Revise, TakeEvents
from crannog.gateway.streams import writable

_PATIENCE_SECONDS = 20

log = logging.getLogger(__name__)


class Link:
    """Once the process has gone, messages are dropped and replies are empty: it holds nothing any more."""

    def __init__(self, settings: Configure) -> None:
        self.ended = asyncio.Event()
        self._sending = asyncio.Lock()
        self._awaited: collections.deque[asyncio.Future[Reply]] = collections.deque()
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            self._control.setblocking(False)
            packets.send(self._control, msgpack.encode(settings))
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "crannog.gateway.process", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # A terminal's Ctrl+C is for the daemon to handle.
            )
        except OSError:
            self._control.close()
            raise
        finally:
            theirs.close()
        asyncio.get_running_loop().add_reader(self._control.fileno(), self._on_readable)

    async def tell(self, command: Attach, fds: Sequence[int]) -> None:
        await self._send(msgpack.encode(command), fds)

    async def ask(self, command: Revise | Detach | TakeEvents) -> Reply:
        if not await self._send(msgpack.encode(command), ()):
            return Reply()
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._awaited.append(reply)
        watchdog = self._watchdog()
        try:
            return await reply
        finally:
            watchdog.cancel()

    async def close(self) -> int:
        """Ends the process, which has nothing unsaved, and returns its exit status."""
        self._process.kill()
        self._end()
        status = await asyncio.to_thread(self._process.wait)
        # A sender that waits for room must let go of the descriptor first.
        async with self._sending:
            self._control.close()
        return status

    async def _send(self, packet: bytes, fds: Sequence[int]) -> bool:
        async with self._sending:
            while not self.ended.is_set():
                try:
                    packets.send(self._control, packet, fds)
                    return True
                except BlockingIOError:
                    watchdog = self._watchdog()
                    try:
                        await writable(self._control)
                    finally:
                        watchdog.cancel()
                except OSError:  # It must not go on with rules that are out of date.
                    self._end()
        return False

    def _watchdog(self) -> asyncio.TimerHandle:
        def give_up() -> None:
            log.error("The gateway has not answered for %d seconds", _PATIENCE_SECONDS)
            self._process.kill()

        return asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, give_up)

    def _on_readable(self) -> None:
        try:
            self._deliver(msgpack.decode(packets.receive(self._control)[0], type=Reply))
        except BlockingIOError:
            pass
        except ConnectionError:
            self._end()

    def _deliver(self, reply: Reply) -> None:
        awaited = self._awaited.popleft()
        if not awaited.cancelled():
            awaited.set_result(reply)

    def _end(self) -> None:
        if not self.ended.is_set():
            self.ended.set()
            asyncio.get_running_loop().remove_reader(self._control.fileno())
            while self._awaited:
                self._deliver(Reply())
