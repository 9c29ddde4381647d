"""The pod's one door. It has its own container, so the workload cannot see, signal or starve it."""

import asyncio
import contextlib
import os
import signal
import socket
import ssl
import sys
from pathlib import Path
from typing import Any

from crannog.gateway import pod_link
from crannog.gateway.pod_link import PodStream
from crannog.gateway.streams import destination, first_readable, prepare
from crannog.model import wire
from crannog.model.errors import CrannogError
from crannog.model.server_process import prepare_to_serve
from crannog.model.tasks import cancel_all
from crannog.pod.disk_guard import guard_disk
from crannog.pod.inside import MAX_MESSAGE
from crannog.pod.jobs import GUEST_SOCKET, Jobs
from crannog.pod.proof import prove_confinement
from crannog.providers.kubernetes.layout import DOOR, PORT, PRIVATE, SERVER_VARIABLE
from crannog.providers.native.netlink import open_gateway_sockets

_MAX_HANDSHAKES = 256
_MAX_QUERY = 512


class Warden:
    def __init__(self, jobs: Jobs, redirected: socket.socket, lookups: socket.socket) -> None:
        self._jobs = jobs
        self._redirected = redirected
        self._lookups = lookups
        identity = Path(PRIVATE, "identity.pem").read_bytes()
        self._context = pod_link.pinning(ssl.PROTOCOL_TLS_SERVER, identity, os.environ[SERVER_VARIABLE])
        self._handshakes = asyncio.Semaphore(_MAX_HANDSHAKES)
        self._accepting = asyncio.Lock()
        self._ending = asyncio.Event()
        self._of_gateway: set[asyncio.Task[Any]] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    async def serve(self, listener: socket.socket) -> None:
        for endpoint in (listener, self._redirected, self._lookups):
            endpoint.setblocking(False)
        self._tasks.add(asyncio.create_task(guard_disk(self._jobs)))
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self._take_notice)
        while True:
            await self._handshakes.acquire()
            stream, _ = await asyncio.get_running_loop().sock_accept(listener)
            self._tasks.add(task := asyncio.create_task(self._receive(stream)))
            task.add_done_callback(self._tasks.discard)

    def _take_notice(self) -> None:
        """The grace period is for the server to save the sandbox's files, if there are any."""
        if not self._jobs.terms():
            os._exit(0)
        self._ending.set()

    async def _receive(self, accepted: socket.socket) -> None:
        with contextlib.suppress(OSError), PodStream(accepted, self._context) as stream:
            try:
                prepare(accepted)
                async with asyncio.timeout(pod_link.HANDSHAKE_SECONDS):
                    await stream.shake_hands()
            finally:
                self._handshakes.release()
            match await stream.take(1):
                case pod_link.GUEST:
                    with socket.socket(socket.AF_UNIX) as guest:
                        guest.setblocking(False)
                        guest.connect(GUEST_SOCKET)
                        await stream.splice(guest)
                case pod_link.JOB:
                    async with self._jobs.running() as job:
                        await stream.splice(job)
                case pod_link.LOOKUPS:
                    await self._pass_lookups(stream)
                case pod_link.EGRESS:
                    await self._pass_connection(stream)
                case pod_link.NOTICE:
                    await self._ending.wait()
                    await stream.send(b"!")
                case pod_link.END:
                    os._exit(0)

    async def _pass_lookups(self, stream: PodStream) -> None:
        """The gateway before this one may have gone without a word, and left its streams waiting."""
        await cancel_all(self._of_gateway)
        self._enlist()
        await stream.send(b"!")
        while not await first_readable(stream.socket, self._lookups):
            with contextlib.suppress(BlockingIOError):
                query, sender = self._lookups.recvfrom(_MAX_QUERY)
                await stream.send_sized(query)
                if answer := await stream.take_sized():
                    with contextlib.suppress(OSError):
                        self._lookups.sendto(answer, sender)

    async def _pass_connection(self, stream: PodStream) -> None:
        self._enlist()
        async with self._accepting:
            if await first_readable(stream.socket, self._redirected):
                return
            client, _ = self._redirected.accept()
        with client:
            prepare(client)
            address, port = destination(client)
            await stream.send(address.packed + port.to_bytes(2))
            await stream.splice(client)

    def _enlist(self) -> None:
        task = asyncio.current_task()
        assert task
        self._of_gateway.add(task)
        task.add_done_callback(self._of_gateway.discard)


def _meet_guest() -> Jobs:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as door:
        door.bind(DOOR)
        os.chmod(DOOR, 0o777)
        door.listen()
        guest, _ = door.accept()
    os.unlink(DOOR)
    # The second stays open for good, so that an image's volumes stay mounted.
    facts, (root, _), _, _ = socket.recv_fds(guest, MAX_MESSAGE, 2)
    return Jobs(guest, root, wire.parse(facts))


def main() -> None:
    prepare_to_serve()
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.create_server(("", PORT), backlog=1024)
    redirected, lookups = (socket.socket(fileno=descriptor) for descriptor in open_gateway_sockets())
    try:
        prove_confinement(redirected, lookups)
    except CrannogError as error:
        sys.exit(error.message)
    asyncio.run(Warden(_meet_guest(), redirected, lookups).serve(listener))


if __name__ == "__main__":
    main()
