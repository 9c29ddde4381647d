"""A runner and a server that say what a test tells them to, each on a loop of its own."""

import asyncio
import contextlib
import json
import threading

from websockets.asyncio.client import connect
from websockets.asyncio.server import serve

from crannog.control.nodes.runner import protocol
from crannog.control.nodes.runner.calls import Calls
from crannog.daemon.runner.dialling import pipe_of
from crannog.model import codec
from crannog.model.runners import LINK_PATH
from crannog.providers.multiplexer.multiplexer import Multiplexer, socket_pair
from tests.support import PATIENCE

SILENCE = object()
IMAGE = {"layers": ["layers/oci-" + "0" * 32]}


class Script:
    def __enter__(self):
        self.loop = asyncio.new_event_loop()
        self._task = self.loop.create_task(self.run())
        self._thread = threading.Thread(target=self.loop.run_until_complete, args=[self._see_out()])
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join()
        self.loop.close()

    def on_loop(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result(PATIENCE)

    async def _see_out(self):
        with contextlib.suppress(asyncio.CancelledError):
            await self._task


class ScriptedRunner(Script):
    """`answers` are by a call's type, or by what it asks. It has no guests."""

    def __init__(self, url, token, **answers):
        self.url, self.token, self.heard = url, token, []
        self.answers = {"alive": [], "events": {}, "Resolve": IMAGE, "Capture": 1} | answers

    def say(self, *message):
        self.loop.call_soon_threadsafe(self._channel.send, *message)

    async def run(self):
        ours, theirs = socket_pair()
        self._channel = protocol.Channel(ours)

        def accept(target):
            if target != protocol.CALLS:
                raise ConnectionRefusedError
            return theirs

        headers = {"Authorization": f"Bearer {self.token}"}
        async with connect(
            self.url.replace("http", "ws") + LINK_PATH, additional_headers=headers, proxy=None
        ) as link:
            digest = protocol.digest_of(f"after {self.token}")
            await link.send(
                codec.encode(protocol.Hello(protocol.VERSION, "1", "one", None, 0, 1, True, (), digest))
            )
            await link.recv()
            answering = asyncio.create_task(self._answer())
            try:
                with contextlib.closing(Multiplexer(accept)) as multiplexer:
                    await multiplexer.carry(pipe_of(link), 0)
            finally:
                answering.cancel()
                await asyncio.wait([answering])

    async def _answer(self):
        async for kind, number, payload in self._channel.listen(lambda _: 1 << 30):
            if kind == protocol.CALL:
                self.heard.append(request := json.loads(payload))
                if (answer := self.answers.get(request.get("what") or request["type"])) is not SILENCE:
                    self._channel.send(protocol.ANSWER, number, answer)


class ScriptedServer(Script):
    url = calls = None

    def ask(self, kind, **fields):
        """Whether it was done, and the answer."""

        async def ask():
            return await self.calls.begin({"type": kind, **fields}, is_told=False).reply

        outcome, payload = self.on_loop(ask())
        return outcome == protocol.ANSWER, json.loads(payload)

    def first_bytes_from(self, target):
        async def read():
            with self.calls.multiplexer.open(target) as stream:
                return await self.loop.sock_recv(stream, 1)

        return self.on_loop(read())

    async def run(self):
        async with serve(self._greet, "127.0.0.1", 0) as server:
            self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            await asyncio.Future()

    async def _greet(self, link):
        await link.recv()
        calls = Calls()
        await link.send(codec.encode(protocol.Welcome("office", calls.session, 0)))
        listening, self.calls = asyncio.create_task(calls.listen(lambda _: None)), calls
        with contextlib.closing(calls.multiplexer):
            await calls.multiplexer.carry(pipe_of(link), 0)
        await listening
