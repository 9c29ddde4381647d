"""The gateway's own process. Its one argument is the descriptor of its control socket."""

import asyncio
import contextlib
import gc
import logging
import os
import resource
import socket
import sys

from msgspec import msgpack

from crannog.gateway.denials import DenialLog
from crannog.gateway.egress import Egress
from crannog.gateway.intake import Intake, allow_interrupted_accepts
from crannog.gateway.limits import ConnectionBudget
from crannog.gateway.messages import MAX_MESSAGE_BYTES, Attach, Command, Configure, Detach, ListDenials, Reply
from crannog.gateway.policy import Policy
from crannog.gateway.proxy import ProxySettings
from crannog.gateway.resolver import Resolver
from crannog.gateway.rules import parse_rule
from crannog.gateway.streams import readable
from crannog.gateway.upstream import Upstream

log = logging.getLogger(__name__)


class Switchboard:
    """Every attached sandbox, and what they share."""

    def __init__(self, settings: Configure, open_file_limit: int) -> None:
        self._sources = tuple(map(parse_rule, settings.sources))
        self._upstream = Upstream(Resolver(settings.hosts), ProxySettings(os.environ))
        self._budget = ConnectionBudget(open_file_limit)
        self._intakes: dict[str, Intake] = {}

    async def obey(self, command: Command, fds: list[int]) -> Reply | None:
        match command:
            case Attach():
                await self._attach(command, fds)
                return None
            case Detach():
                await self._detach(command.sandbox_id)
                return Reply()
            case ListDenials():
                return Reply(self._denials(command.sandbox_id).entries())

    def _denials(self, sandbox_id: str) -> DenialLog:
        intake = self._intakes.get(sandbox_id)
        return intake.egress.denials if intake else DenialLog()

    async def _attach(self, command: Attach, fds: list[int]) -> None:
        denials = self._denials(command.sandbox_id)
        await self._detach(command.sandbox_id)
        if len(fds) != 2:
            log.error("Sandbox %s has no network: the gateway is out of open files", command.sandbox_id)
            for fd in fds:
                os.close(fd)
            return
        policy = Policy(command.policy, self._sources)
        egress = Egress(policy, command.state_dir, denials, self._upstream, self._budget)
        self._intakes[command.sandbox_id] = Intake(command.sandbox_id, egress, *fds)

    async def _detach(self, sandbox_id: str) -> None:
        if intake := self._intakes.pop(sandbox_id, None):
            await intake.close()


async def _receive(control: socket.socket) -> tuple[bytes, list[int]]:
    while True:
        try:
            packet, fds, _, _ = socket.recv_fds(control, MAX_MESSAGE_BYTES, 2)
        except BlockingIOError:
            await readable(control)
            continue
        if not packet:
            raise ConnectionResetError("the daemon has gone")
        return packet, fds


async def _serve(control: socket.socket, open_file_limit: int) -> None:
    commands: msgpack.Decoder[Command] = msgpack.Decoder(Command)
    with contextlib.suppress(ConnectionError):
        packet, _ = await _receive(control)
        switchboard = Switchboard(msgpack.decode(packet, type=Configure), open_file_limit)
        while True:
            packet, fds = await _receive(control)
            if reply := await switchboard.obey(commands.decode(packet), fds):
                await asyncio.get_running_loop().sock_sendall(control, msgpack.encode(reply))


def main() -> None:
    logging.basicConfig(format="%(asctime)s gateway %(levelname)s %(message)s")
    _, open_file_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_file_limit, open_file_limit))
    allow_interrupted_accepts()
    control = socket.socket(fileno=int(sys.argv[1]))
    control.setblocking(False)
    gc.freeze()
    status = 1
    try:
        asyncio.new_event_loop().run_until_complete(_serve(control, open_file_limit))
        status = 0
    except Exception:
        log.exception("The gateway failed")
    finally:
        # An orderly exit would wait for any thread that is stuck in a lookup.
        os._exit(status)


if __name__ == "__main__":
    main()
