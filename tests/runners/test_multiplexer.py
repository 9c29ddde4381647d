import asyncio
import contextlib
import os
import socket

import pytest

from crannog.providers.multiplexer import frames
from crannog.providers.multiplexer.frames import ProtocolError
from crannog.providers.multiplexer.multiplexer import Multiplexer, Pipe, socket_pair


def pipes(messages=None):
    """After that many messages, whatever is on its way is lost."""
    left = [messages]

    def end(outward, inward):
        async def send(message):
            outward.put_nowait(message)

        async def receive():
            message = await inward.get()
            if left[0] is not None and (left.__setitem__(0, left[0] - 1) or left[0] < 0):
                outward.put_nowait(b"")
                raise ConnectionResetError
            return message

        return Pipe(send, receive)

    there, back = asyncio.Queue(), asyncio.Queue()
    return end(there, back), end(back, there)


@contextlib.asynccontextmanager
async def joined(messages=None):
    """The opening end, and a queue of what the other accepts."""
    accepted = asyncio.Queue()

    def accept(target):
        if target == "nowhere":
            raise ConnectionRefusedError
        ours, theirs = socket_pair()
        accepted.put_nowait(theirs)
        return ours

    async def carry():
        while True:
            one, other = pipes(messages)
            await asyncio.gather(near.carry(one, far.received), far.carry(other, near.received))

    near, far = Multiplexer(), Multiplexer(accept)
    carrying = asyncio.create_task(carry())
    try:
        yield near, accepted
    finally:
        carrying.cancel()
        await asyncio.wait([carrying])
        near.close()
        far.close()


async def read_all(stream):
    pieces = []
    while piece := await asyncio.get_running_loop().sock_recv(stream, 1 << 20):
        pieces.append(piece)
    return b"".join(pieces)


async def write_all(stream, data):
    await asyncio.get_running_loop().sock_sendall(stream, data)
    stream.shutdown(socket.SHUT_WR)


@pytest.mark.parametrize("messages", [None, 7])
def test_streams_are_whole_and_one_that_is_not_read_holds_up_no_other(messages):
    async def exchange(near, far):
        there, back = os.urandom(3 << 20), os.urandom(1 << 20)
        with near, far:
            assert (await asyncio.gather(write_all(near, there), read_all(far)))[1] == there
            assert (await asyncio.gather(write_all(far, back), read_all(near)))[1] == back

    async def run():
        async with joined(messages) as (near, accepted):
            with near.open("stuck") as stuck, await accepted.get():
                flood = asyncio.create_task(write_all(stuck, bytes(64 << 20)))
                await asyncio.gather(*[exchange(near.open("a"), await accepted.get()) for _ in range(4)])
                with near.open("nowhere") as refused:
                    assert await read_all(refused) == b""
                assert not flood.done()
                flood.cancel()
                await asyncio.wait([flood])

    asyncio.run(run())


def test_a_writer_hears_the_answer_of_a_reader_that_left():
    async def run():
        async with joined() as (near, accepted):
            with near.open("a") as stream:
                with await accepted.get() as far:
                    far.send(b"no")
                with pytest.raises(ConnectionError):
                    await write_all(stream, bytes(64 << 20))
                assert stream.recv(10) == b"no"

    asyncio.run(run())


def frame(kind, payload=b"", stream=1):
    return frames.HEADER.pack(kind, stream, len(payload)) + payload


@pytest.mark.parametrize(
    "message",
    [
        b"short",
        frames.COUNT.pack(99),
        *(
            frames.COUNT.pack(0) + body
            for body in (
                frame(frames.OPEN, b"target", 2),
                frame(frames.DATA, bytes(900 << 10)),
                frame(frames.END) + frame(frames.DATA, b"more"),
                frame(frames.CREDIT, b"1"),
                frame(frames.DATA, b"cut short")[:-1],
                frame(9),
            )
        ),
    ],
    ids=range(8),
)
def test_a_broken_rule_ends_it(message):
    async def run():
        (ours, theirs), multiplexer = pipes(), Multiplexer()
        with multiplexer.open("a"), contextlib.closing(multiplexer), pytest.raises(ProtocolError):
            await theirs.send(message)
            await multiplexer.carry(ours, 0)

    asyncio.run(run())
