"""Takes a pod's traffic from its warden, over connections that are opened from here and left waiting."""

import asyncio
import contextlib
import socket
from ipaddress import IPv4Address

from crannog.gateway.egress import Egress
from crannog.gateway.limits import CONNECTIONS_PER_SECOND, MAX_CONNECTIONS, Pace
from crannog.gateway.pod_link import EGRESS, LOOKUPS, Dialler, PodAddress, PodStream
from crannog.gateway.streams import prepare
from crannog.model.tasks import cancel_all, task_group

_WAITING = 2
_RETRY_SECONDS = 0.5


class PodIntake:
    def __init__(self, egress: Egress, address: PodAddress) -> None:
        self.egress = egress
        self._dialler = Dialler(address)
        self._pace = Pace(CONNECTIONS_PER_SECOND)
        # A few more than `Egress` takes, so that it is the one to refuse, and to log that.
        self._room = asyncio.Semaphore(MAX_CONNECTIONS + 16)
        self._tasks = {asyncio.create_task(self._run())}

    async def close(self) -> None:
        await cancel_all(self._tasks)
        await self.egress.close()

    async def _run(self) -> None:
        while True:
            try:
                with await self._dialler.dial(LOOKUPS) as lookups:
                    await lookups.take(1)  # The earlier gateway's are gone.
                    async with task_group() as group:
                        for _ in range(_WAITING):
                            group.create_task(self._take_connections())
                        group.create_task(self._answer(lookups))
            except* OSError:
                await asyncio.sleep(_RETRY_SECONDS)

    async def _answer(self, lookups: PodStream) -> None:
        while True:
            query = await lookups.take_sized()
            await asyncio.sleep(self.egress.query_pace.spend())
            await lookups.send_sized(self.egress.answer_query(query) or b"")

    async def _take_connections(self) -> None:
        while True:
            await asyncio.sleep(self._pace.spend())
            await self._room.acquire()
            with contextlib.ExitStack() as held:
                held.callback(self._room.release)
                stream = held.enter_context(await self._dialler.dial(EGRESS))
                target = await stream.take(6)
                ours, theirs = _tcp_pair()
                held.enter_context(ours)
                self.egress.open(IPv4Address(target[:4]), int.from_bytes(target[4:]), theirs)
                self._carry(stream, ours, held.pop_all())

    def _carry(self, stream: PodStream, plain: socket.socket, held: contextlib.ExitStack) -> None:
        task = asyncio.create_task(stream.splice(plain))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: held.close())


def _tcp_pair() -> tuple[socket.socket, socket.socket]:
    """A pair of unix sockets could not pass on a reset, and a refusal would look like an empty answer."""
    with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.ExitStack() as on_failure:
        ours = on_failure.enter_context(socket.socket())
        ours.settimeout(1)
        ours.connect(listener.getsockname())
        theirs, peer = listener.accept()
        on_failure.enter_context(theirs)
        if peer != ours.getsockname():
            raise ConnectionAbortedError("another process connected first")
        prepare(ours)
        on_failure.pop_all()
    return ours, theirs
