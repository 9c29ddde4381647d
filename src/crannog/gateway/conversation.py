"""An opened connection: HTTP/1.1 in both directions, with each request judged as it comes."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable

import h11

from crannog.gateway import heads
from crannog.gateway.channels import Channel
from crannog.gateway.http_parser import http_parser
from crannog.gateway.masking import Masker
from crannog.gateway.refusal import Refusal
from crannog.model.tasks import cancel_all

_HOLD_SECONDS = 0.02
_EVENTS_IN_A_TURN = 16

# Given a request and its raw head, it returns what to send and how to mask the answer, or raises Refusal.
Vetter = Callable[[h11.Request, bytes], tuple[h11.Request, Masker]]


class Conversation:
    """Bodies are never gathered: each piece is passed on as it arrives, at the pace of its receiver."""

    def __init__(self, client: Channel, server: Channel, vet: Vetter) -> None:
        self._client, self._server = client, server
        self._front = http_parser(h11.SERVER)
        self._back = http_parser(h11.CLIENT)
        self._vet = vet
        self._masker = Masker(())
        self._unfinished = 0  # Of the current request and its response.
        self._moved_on = asyncio.Event()

    @property
    def is_idle(self) -> bool:
        return not self._unfinished

    @property
    def can_still_answer(self) -> bool:
        return self._front.our_state in (h11.IDLE, h11.SEND_RESPONSE, h11.ERROR)

    async def hold(self) -> None:
        """Until it is over. Raises Refusal, or OSError if a side hung up."""
        up, down = asyncio.create_task(self._pass_requests()), asyncio.create_task(self._pass_responses())
        try:
            await asyncio.wait((up, down), return_when=asyncio.FIRST_COMPLETED)
            if up.done():
                up.result()
                if self.is_idle:
                    return
            await down
            if self._front.our_state is h11.SWITCHED_PROTOCOL:
                await up
        finally:
            await cancel_all([up, down])

    async def _pass_requests(self) -> None:
        steps = itertools.count(1)
        while self._front.their_state is not h11.SWITCHED_PROTOCOL:
            await _give_way(next(steps))
            raw = self._front.trailing_data[0] if self._front.their_state is h11.IDLE else b""
            try:
                event = self._front.next_event()
            except h11.RemoteProtocolError:  # Its message quotes the request.
                if self._front.trailing_data[1]:
                    raise ConnectionResetError from None
                raise Refusal("bad-request", "the request is not well-formed HTTP/1") from None
            if event is h11.NEED_DATA:
                self._front.receive_data(await self._client.receive())
            elif event is h11.PAUSED:
                await self._moved_on.wait()
                self._moved_on.clear()
            elif isinstance(event, h11.ConnectionClosed):
                return await self._server.end()
            elif isinstance(event, h11.Event):
                if isinstance(event, h11.Request):
                    event, self._masker = self._vet(
                        event, raw[: len(raw) - len(self._front.trailing_data[0])]
                    )
                    self._unfinished = 2
                with contextlib.suppress(OSError):  # A server that stops reading may still have answered.
                    await self._server.send(self._back.send(event) or b"")
                if isinstance(event, h11.EndOfMessage):
                    self._finish_half()
        return await _pass_raw(self._front, self._client, self._server, Masker(()))

    async def _pass_responses(self) -> None:
        steps = itertools.count(1)
        while self._back.their_state is not h11.SWITCHED_PROTOCOL:
            await _give_way(next(steps))
            try:
                event = self._back.next_event()
            except h11.RemoteProtocolError:
                raise Refusal("unreachable", "the server's response is cut short or malformed") from None
            if event is h11.NEED_DATA:
                self._back.receive_data(await self._receive_response())
                if self.is_idle:  # It has closed, or speaks unasked.
                    return None
            elif not isinstance(event, h11.Event) or isinstance(event, h11.ConnectionClosed):
                return None
            else:
                await self._client.send(self._render(event))
                if isinstance(event, h11.EndOfMessage):
                    self._finish_half()
                    if self._front.our_state is h11.MUST_CLOSE or self._back.trailing_data[0]:
                        return None
        self._moved_on.set()
        return await _pass_raw(self._back, self._server, self._client, self._masker)

    async def _receive_response(self) -> bytes:
        if self._masker.held:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_HOLD_SECONDS):
                    return await self._server.receive()
            await self._client.send(self._body(self._masker.release()))
        return await self._server.receive()

    def _render(self, event: h11.Event) -> bytes:
        masker = self._masker
        if isinstance(event, h11.Response) and heads.is_framed_twice(event):
            raise Refusal("unreachable", "the framing of the server's response is ambiguous")
        if isinstance(event, h11.Response | h11.InformationalResponse):
            return self._front.send(heads.for_client(event, masker))
        if isinstance(event, h11.Data):
            return self._body(masker.feed(bytes(event.data)))
        assert isinstance(event, h11.EndOfMessage)
        trailers = heads.masked(event.headers.raw_items(), masker)
        end = h11.EndOfMessage(headers=trailers if self._front.their_http_version == b"1.1" else [])
        return self._body(masker.release()) + self._front.send(end)

    def _body(self, data: bytes) -> bytes:
        return self._front.send(h11.Data(data)) if data else b""  # An empty chunk would end the body.

    def _finish_half(self) -> None:
        self._unfinished -= 1
        sides = (self._front, self._back)
        if self.is_idle and all(side.our_state is side.their_state is h11.DONE for side in sides):
            for side in sides:
                side.start_next_cycle()
            self._moved_on.set()


async def _give_way(step: int) -> None:
    """One read can hold thousands of tiny chunks, and passing them on need not wait for anything."""
    if not step % _EVENTS_IN_A_TURN:
        await asyncio.sleep(0)


async def _pass_raw(parser: h11.Connection, source: Channel, sink: Channel, masker: Masker) -> None:
    """Nothing is held back, since a message's end cannot be seen here."""
    data = parser.trailing_data[0] or await source.receive()
    while data:
        await sink.send(masker.feed(data, may_hold=False))
        data = await source.receive()
    await sink.end()
