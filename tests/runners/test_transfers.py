"""An export whose reader or whose runner stalls holds nothing for good."""

import asyncio
import contextlib
import os
import select
import threading

import pytest

from crannog import ProviderOfflineError
from crannog.control.nodes.runner import layers
from crannog.control.pipes import output_of
from crannog.providers.multiplexer.multiplexer import socket_pair


class Link:
    """Its runner sends `content`, and then does only what it is told to."""

    epoch = 0

    def __init__(self, content, answers=True, ends=True):
        self.content, self.answers, self.ends = content, answers, ends
        self.ours, self.theirs = socket_pair()

    def open(self, _name):
        return self.ours

    async def call(self, *_):
        await asyncio.get_running_loop().sock_sendall(self.theirs, self.content)
        if self.ends:
            self.theirs.close()
        if not self.answers:
            await asyncio.Future()


def test_an_export_that_nobody_reads_takes_no_thread_and_can_be_abandoned():
    async def abandon(link):
        sinks, threads = [], threading.active_count()

        async def export(sink):
            sinks.append(sink)
            await layers.RunnerLayers("r", link).export(("layer@r",), sink)

        async with output_of(export) as source:
            while not sinks or select.select([], sinks, [], 0)[1]:
                await asyncio.sleep(0.01)
            waiting = threading.active_count() - threads
            assert await asyncio.to_thread(source.read) == link.content
        assert waiting == 0

        link, sinks = Link(link.content), []
        with link.theirs, contextlib.suppress(InterruptedError):
            async with output_of(export):
                while not sinks or select.select([], sinks, [], 0)[1]:
                    await asyncio.sleep(0.01)
                raise InterruptedError
        assert sinks[0].closed

    asyncio.run(abandon(Link(os.urandom(8 << 20))))


@pytest.mark.parametrize("fault", [{"ends": False}, {"answers": False}])
def test_an_export_that_the_runner_never_finishes_fails(fault, monkeypatch, tmp_path):
    monkeypatch.setattr(layers, "IDLE_SECONDS", 0.05)
    link = Link(b"a start", **fault)
    with (
        link.theirs,
        open(tmp_path / "tar", "wb") as sink,
        pytest.raises(ProviderOfflineError, match="stalled"),
    ):
        asyncio.run(layers.RunnerLayers("r", link).export(("layer@r",), sink))
