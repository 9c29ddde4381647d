"""A client of the Agent Client Protocol, which can take up a turn where an earlier daemon left it.

So it keeps no state that is not in the transcript: a prompt's id follows from its turn, and its answer
is stored in the same step in which it is read.
"""

import asyncio
import contextlib
import json
import time
from typing import Any

import msgspec

from crannog.control.guests import untrusted_json
from crannog.control.guests.errands import ending_of
from crannog.control.nodes.fleet import Fleet
from crannog.control.profiles.setup_failure import SetupFailure
from crannog.control.sessions import acp_messages as messages
from crannog.control.sessions.driver import KILL, Driver
from crannog.control.sessions.transcript import Place, Transcript
from crannog.model.agents import AgentSpec
from crannog.model.errors import (
    CommandInterruptedError,
    CrannogError,
    SandboxFailedError,
    UnsupportedError,
    cut_off,
)
from crannog.model.tools import McpServer

_FIRST_PROMPT = 1000  # Lower ids are for setting up.
_SHARE_OF_TIME = 0.25
_BURST_SECONDS = 1
_LINE_SECONDS = 0.00002  # What it takes to find a line and to sleep.
_EARLY_NOTICES = 20
_KEY_REFUSED = "The model's API refuses the agent's key (401)."
_KEY_HINT = "`crannog secret set` stores another, which holds from the next message on."
_STOPPED = "The sandbox stopped."


class AgentRefusal(SandboxFailedError):
    """The agent has answered a request with an error."""


class AcpAgent(Driver):
    def __init__(self, fleet: Fleet, transcript: Transcript, place: Place) -> None:
        super().__init__(fleet, transcript, place)
        self._writing = asyncio.Lock()
        self._serial = 0
        self._awaited: dict[object, asyncio.Future[messages.Incoming]] = {}
        self._reader: asyncio.Task[None] | None = None
        self._is_listened_to = False  # What it says while it is set up is the past, told again.
        self._last_said: str | None = None
        self._departure: CrannogError = cut_off()
        self._early_notices = 0
        self._is_key_refused = False

    def take(self, turn: int) -> Place:
        self._is_listened_to, self._last_said, self._is_key_refused = True, None, False
        return super().take(turn)

    def rejoin(self, conversation: str | None) -> None:
        self.conversation, self._is_listened_to = conversation, True
        self._reader = asyncio.create_task(self._read())

    async def open(
        self, spec: AgentSpec, directory: str, servers: dict[str, McpServer], earlier: str | None
    ) -> str | None:
        """Returns why the `earlier` conversation could not be continued, if it was not."""
        self._reader = asyncio.create_task(self._read())
        agent = await self._request("initialize", messages.HELLO, messages.Greeting)
        if agent.protocol_version != messages.VERSION:
            raise UnsupportedError(f"The agent speaks version {agent.protocol_version} of ACP, and not 1.")
        offers = agent.agent_capabilities
        if not offers.mcp_capabilities.http and (names := [name for name in servers if servers[name].url]):
            raise UnsupportedError(f"The agent cannot use {names[0]}, an MCP server over HTTP.")
        if spec.acp_auth:
            await self._request("authenticate", {"methodId": spec.acp_auth}, object)
        listed = [messages.server(*each) for each in servers.items()]
        where = {"cwd": directory, "mcpServers": listed, "_meta": messages.SESSION_META}
        problem = earlier and await self._continue(offers, where | {"sessionId": earlier})
        if earlier and not problem:
            self.conversation = earlier
        else:
            self.conversation = (await self._request("session/new", where, messages.Opened)).session_id
        if spec.acp_mode:
            mode = {"sessionId": self.conversation, "modeId": spec.acp_mode}
            await self._request("session/set_mode", mode, object)
        return problem

    async def deliver(self, turn: int, text: str) -> None:
        prompt = {"sessionId": self.conversation, "prompt": [{"type": "text", "text": text}]}
        await self._send(
            {"id": _FIRST_PROMPT + turn, "method": "session/prompt", "params": prompt}, f"turn-{turn}"
        )
        assert self._reader
        ended = asyncio.create_task(self._transcript.until_ended(turn))
        try:
            await asyncio.wait([ended, self._reader], return_when=asyncio.FIRST_COMPLETED)
        finally:
            ended.cancel()

    def close(self) -> None:
        super().close()
        if self._reader:
            self._reader.cancel()

    async def _continue(self, offers: messages.Capabilities, where: dict[str, Any]) -> str | None:
        if offers.session_capabilities.resume is None and not offers.load_session:
            return "It cannot load one."
        method = "session/load" if offers.session_capabilities.resume is None else "session/resume"
        try:
            await self._request(method, where, object)
        except AgentRefusal as refusal:
            return refusal.message
        return None

    async def _ask_to_stop(self) -> None:
        await self._send({"method": "session/cancel", "params": {"sessionId": self.conversation}})

    async def _request(self, method: str, params: dict[str, Any], kind: type[messages.T]) -> messages.T:
        self._serial += 1
        answered = self._awaited[self._serial] = asyncio.get_running_loop().create_future()
        await self._send({"id": self._serial, "method": method, "params": params})
        assert self._reader
        await asyncio.wait([answered, self._reader], return_when=asyncio.FIRST_COMPLETED)
        if not answered.done():
            raise self._departure
        if error := answered.result().error:
            raise AgentRefusal(f"The agent refused {method}: {error.explained()}")
        return messages.understood(answered.result().result, kind, method)

    async def _send(self, message: dict[str, Any], once_as: str | None = None) -> None:
        async with self._writing:
            with contextlib.suppress(CrannogError):  # The reader finds out why.
                await self._link().write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n", once_as)

    async def _read(self) -> None:
        link, paid_until = self._link(), 0.0
        try:
            async for line, offset in link.lines(self.place.offset):
                self.place = self.place._replace(offset=offset)
                began = time.monotonic()
                with contextlib.suppress(
                    msgspec.MsgspecError, ValueError, RecursionError
                ):  # Agents log here too.
                    await self._act_on(msgspec.convert(untrusted_json.parse(line), messages.Incoming))
                # A talkative agent gets a share of the daemon's time, and its output waits in the guest.
                now = time.monotonic()
                paid_until = max(paid_until, began) + (now - began + _LINE_SECONDS) / _SHARE_OF_TIME
                await asyncio.sleep(max(paid_until - now - _BURST_SECONDS, 0))
            assert link.ending
            log = link.errors.decode(errors="replace")
            self._departure = SetupFailure(f"The agent {ending_of(link.ending) or 'exited'}", log)
            if link.ending.reason == "stopped":
                raise cut_off()
        except CrannogError as error:
            self._departure = error
        self.is_open = False
        is_stop = isinstance(self._departure, CommandInterruptedError)
        with contextlib.suppress(CrannogError):  # On a full disk, the worker tries again.
            self._end("interrupted", error=_STOPPED if is_stop else self._departure.message)
        with contextlib.suppress(CrannogError):  # With all that it started.
            await link.signal(KILL)

    async def _act_on(self, message: messages.Incoming) -> None:
        if message.method == "session/update":
            self._take_update(msgspec.convert(message.params, messages.Update))
        elif message.method == messages.RETRY_METHOD and message.id is None:
            await self._take_retry(msgspec.convert(message.params, messages.Retrying))
        elif message.method and message.id is not None:
            await self._send(messages.answer_to(message, is_cancelled=self._is_cancelled))
        elif self._turn and message.id == _FIRST_PROMPT + self._turn:
            self._take_result(message)
        elif answered := self._awaited.pop(message.id, None):
            answered.set_result(message)

    def _take_update(self, news: messages.Update) -> None:
        kind, text, data = messages.event_of(news, self.conversation)
        if not self._is_listened_to:
            if kind == "notice" and self._early_notices < _EARLY_NOTICES:  # Those are never told again.
                self._early_notices += 1
                self._transcript.note(text)
            return
        if kind == "text" and self._last_said == "tool":
            text = f"\n\n{text}"  # Or its words before and after the tool would run together.
        if kind == "text" or (kind == "tool" and self._last_said):
            self._last_said = kind
        self._transcript.add_output(kind, self._turn, text, data, self.place)

    async def _take_retry(self, news: messages.Retrying) -> None:
        if self._turn and news.is_hopeless:
            self._is_key_refused = True
            await self._ask_to_stop()
        elif self._turn:
            self._transcript.add_output("notice", self._turn, news.explained(), {}, self.place)

    def _take_result(self, message: messages.Incoming) -> None:
        if message.error:
            return self._end("failed", error=message.error.explained())
        try:
            reason = messages.understood(message.result, messages.Stop, "session/prompt").stop_reason
        except CrannogError as error:
            return self._end("failed", error=error.message)
        if reason == "cancelled" and self._is_key_refused:
            return self._end("failed", error=_KEY_REFUSED, hint=_KEY_HINT)
        return self._end("cancelled") if reason == "cancelled" else self._end("completed", stop_reason=reason)
