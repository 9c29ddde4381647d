"""The gateway's own process. Its one argument is the descriptor of its control socket."""

import asyncio
import contextlib
import gc
import logging
import os
import secrets
import socket
import sys
from collections import defaultdict

from msgspec import msgpack

from crannog.gateway import packets
from crannog.gateway.access import Access
from crannog.gateway.egress import Egress, Shared
from crannog.gateway.events import EventLog
from crannog.gateway.intake import Intake, allow_interrupted_accepts
from crannog.gateway.limits import ConnectionBudget
from crannog.gateway.messages import Attach, Command, Configure, Detach, Grant, Reply, Revise, TakeEvents
from crannog.gateway.opening import Opener
from crannog.gateway.pod_intake import PodIntake
from crannog.gateway.policy import Policy
from crannog.gateway.proxy import ProxySettings
from crannog.gateway.resolver import Resolver
from crannog.gateway.rules import parse_rule
from crannog.gateway.streams import readable, writable
from crannog.gateway.upstream import Upstream
from crannog.model.server_process import prepare_to_serve

log = logging.getLogger(__name__)


class Switchboard:
    """Every attached sandbox, and what they share."""

    def __init__(self, settings: Configure, open_file_limit: int) -> None:
        self._sources = tuple(map(parse_rule, settings.sources))
        self._private = None if settings.private is None else tuple(map(parse_rule, settings.private))
        self._shared = Shared(
            Upstream(Resolver(settings.hosts), ProxySettings(os.environ)),
            Opener(settings.authority, settings.roots),
            ConnectionBudget(open_file_limit),
        )
        self._intakes: dict[str, Intake | PodIntake] = {}
        self._untaken: defaultdict[str, EventLog] = defaultdict(EventLog)

    async def obey(self, command: Command, fds: list[int]) -> Reply | None:
        match command:
            case Attach():
                await self._attach(command, fds)
                return None
            case Revise():
                for sandbox_id in command.grants.keys() & self._intakes:
                    self._intakes[sandbox_id].egress.revise(self._access(command.grants[sandbox_id]))
                return Reply()
            case Detach():
                await self._detach(command.sandbox_id)
                return Reply()
            case TakeEvents():
                events = {sandbox_id: log.entries() for sandbox_id, log in self._untaken.items()}
                self._untaken.clear()
                return Reply(events)

    def _access(self, grant: Grant) -> Access:
        return Access(Policy(grant.policy, self._sources, self._private, grant.unvouched), grant.credentials)

    async def _attach(self, command: Attach, fds: list[int]) -> None:
        sandbox_id = command.sandbox_id
        await self._detach(sandbox_id)
        if not command.pod and len(fds) != 2:
            log.error("Sandbox %s has no network: the gateway is out of open files", sandbox_id)
            for fd in fds:
                os.close(fd)
            return
        egress = Egress(
            self._access(command.grant),
            command.state_dir,
            lambda event: self._untaken[sandbox_id].add(event),
            self._shared,
            # Another server may have given the pod addresses, and its book is not here.
            first_serial=secrets.randbits(24) if command.pod else 0,
        )
        self._intakes[sandbox_id] = (
            PodIntake(egress, command.pod) if command.pod else Intake(sandbox_id, egress, *fds)
        )

    async def _detach(self, sandbox_id: str) -> None:
        if intake := self._intakes.pop(sandbox_id, None):
            await intake.close()


async def _receive(control: socket.socket) -> tuple[bytes, list[int]]:
    while True:
        try:
            return packets.receive(control)
        except BlockingIOError:
            await readable(control)


async def _serve(control: socket.socket, open_file_limit: int) -> None:
    commands: msgpack.Decoder[Command] = msgpack.Decoder(Command)
    with contextlib.suppress(ConnectionError):
        packet, _ = await _receive(control)
        switchboard = Switchboard(msgpack.decode(packet, type=Configure), open_file_limit)
        while True:
            packet, fds = await _receive(control)
            if reply := await switchboard.obey(commands.decode(packet), fds):
                await writable(control)
                packets.send(control, msgpack.encode(reply))


def main() -> None:
    logging.basicConfig(format="%(asctime)s gateway %(levelname)s %(message)s")
    open_file_limit = prepare_to_serve()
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
