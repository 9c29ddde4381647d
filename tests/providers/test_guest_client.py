"""A guest may be in an attacker's hands, so whatever it sends ends in a plain error."""

import asyncio
import socket

import pytest

from crannog import CrannogError, FileInfo
from crannog.model import wire
from crannog.providers.guest_client import GuestCall, GuestGoneError


def frame(kind, payload):
    return wire.HEADER.pack(kind, len(payload)) + payload


@pytest.mark.parametrize(
    "answer",
    [
        b"",
        b"garbage!",
        wire.HEADER.pack(wire.END, 1 << 31),
        frame(wire.END, b"{}")[:-1],
        frame(wire.END, b"\xff"),
        frame(wire.END, b"[" * 50_000),
        frame(wire.END, b'{"path": 1}'),
        frame(wire.ERROR, b'{"code": []}'),
        frame(wire.DATA, b"stream"),
    ],
    ids=lambda answer: repr(answer[:16]),
)
def test_a_malformed_answer_is_an_error(answer):
    async def ask():
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        with theirs:
            theirs.sendall(answer)
        with GuestCall(ours) as call:
            await call.result(FileInfo)

    with pytest.raises((CrannogError, GuestGoneError)):
        asyncio.run(ask())


@pytest.mark.parametrize("payload", [b"", b"x"])
def test_a_flood_of_tiny_frames_lets_other_work_in_between(payload):
    async def count_turns():
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        with theirs:
            theirs.sendall(frame(wire.DATA, payload) * 20_000 + frame(wire.END, b"{}"))

        async def read():
            frames = []
            with GuestCall(ours) as call:
                while frames[-1:] != [(wire.END, b"{}")]:
                    frames += await call.receive()
            return b"".join(data for _, data in frames)

        reading, turns = asyncio.create_task(read()), 0
        while not reading.done():
            turns += 1
            await asyncio.sleep(0)
        return turns, reading.result()

    turns, data = asyncio.run(count_turns())
    assert turns > 20 and data == payload * 20_000 + b"{}"
