"""The runner's end of one multiplexer: it answers the server's calls."""

import asyncio
import logging
import socket
from typing import Any, cast

from crannog.control.nodes.runner import protocol
from crannog.control.nodes.runner.protocol import Channel
from crannog.daemon.runner.machine import Machine
from crannog.model import codec
from crannog.model.errors import CrannogError, from_os_error
from crannog.providers.multiplexer.multiplexer import Multiplexer, socket_pair

_MAX_CALL_BYTES = 256 << 20
# The others are quick, and must not be left half done.
_LASTING = (
    protocol.Room | protocol.Resolve | protocol.Capture | protocol.Merge | protocol.Diff | protocol.Export
) | protocol.Unpack

logger = logging.getLogger(__name__)


class Answering:
    def __init__(self, session: str, machine: Machine) -> None:
        self.session = session
        self.multiplexer = Multiplexer(self._accept)
        self._machine = machine
        ours, theirs = socket_pair()
        self._unclaimed = [theirs]
        self._channel = Channel(ours)
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._lasting: set[int] = set()
        self._listening = asyncio.create_task(self._listen())
        machine.on_exit = lambda sandbox_id: self._channel.send(protocol.EXITED, 0, sandbox_id)

    async def close(self) -> None:
        self.multiplexer.close()
        for stream in self._unclaimed:
            stream.close()
        self._listening.cancel()
        for number in self._lasting:
            self._tasks[number].cancel()
        await asyncio.wait([self._listening, *self._tasks.values()])
        self._machine.forget_streams()

    def _accept(self, target: str) -> socket.socket:
        if target == protocol.CALLS and self._unclaimed:
            return self._unclaimed.pop()
        return self._machine.connect(target)

    async def _listen(self) -> None:
        async for kind, number, payload in self._channel.listen(lambda _: _MAX_CALL_BYTES):
            if kind == protocol.CALL and number not in self._tasks:
                self._tasks[number] = asyncio.create_task(self._answer(number, payload))
                await asyncio.sleep(0)  # It has begun before its cancellation is read.
            elif kind == protocol.CANCEL and number in self._lasting:
                self._lasting.discard(number)
                self._tasks[number].cancel()

    async def _answer(self, number: int, payload: bytes) -> None:
        failure = CrannogError("The call was given up.")
        try:
            request = codec.decode(payload, cast(Any, protocol.AnyRequest))
            if isinstance(request, _LASTING):
                self._lasting.add(number)
            return self._channel.send(protocol.ANSWER, number, await self._machine.perform(request))
        except asyncio.CancelledError:
            pass
        except CrannogError as error:
            failure = error
        except OSError as error:
            failure = from_os_error(error)
        except Exception:
            logger.exception("A call failed")
            failure = CrannogError("Crannog failed; the runner's log has the cause.")
        finally:
            self._lasting.discard(number)
            del self._tasks[number]
        return self._channel.send(protocol.FAILURE, number, failure.to_wire())
