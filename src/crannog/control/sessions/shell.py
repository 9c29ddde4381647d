"""The `shell` agent: each message is a command."""

import codecs
import signal
from collections.abc import Callable

from crannog.control.guests.errands import ending_of
from crannog.control.nodes.fleet import Fleet
from crannog.control.sessions.driver import Driver
from crannog.control.sessions.shell_state import command_for, env_for
from crannog.control.sessions.transcript import Place, Transcript
from crannog.model import wire
from crannog.model.errors import CommandInterruptedError, CrannogError, cut_off
from crannog.model.sessions import EventType

_KINDS: dict[int, EventType] = {wire.DATA: "text", wire.STDERR: "stderr"}


class Shell(Driver):
    def __init__(
        self,
        fleet: Fleet,
        transcript: Transcript,
        place: Place,
        variables: Callable[[], tuple[dict[str, str], list[str]]],
    ) -> None:
        """`variables` gives the sandbox's, and the names of those that are readable secrets."""
        super().__init__(fleet, transcript, place)
        self._variables = variables

    def take(self, turn: int) -> Place:
        if self.place.process != f"turn-{turn}":
            self.place = self.place._replace(process=f"turn-{turn}", offset=0)
        return super().take(turn)

    async def deliver(self, turn: int, text: str) -> None:
        link = self._link()
        decoders = {kind: codecs.getincrementaldecoder("utf-8")("replace") for kind in _KINDS}
        try:
            variables, secret = self._variables()
            await link.ask(
                "start", command=command_for(text), env=env_for(secret), variables=variables, background=True
            )
            if self._is_cancelled:  # Before there was a process to tell.
                await self.cancel(by_force=True)
            async for kind, data, offset in link.output(self.place.offset):
                self.place = self.place._replace(offset=offset)
                self._say(turn, kind, decoders[kind].decode(data))
                if self._transcript.is_full:
                    break
            ending = link.ending or await link.ask("describe", wait=True)
            if ending.reason == "stopped":
                raise cut_off()
        except CrannogError as error:
            is_uncertain = isinstance(error, CommandInterruptedError)
            return self._end(
                "interrupted" if is_uncertain else "failed", error=error.message, hint=error.hint
            )
        for kind, decoder in decoders.items():
            self._say(turn, kind, decoder.decode(b"", final=True))
        if ending.reason or (self._is_cancelled and ending.exit_code):
            return self._end("failed", error=f"The command {ending_of(ending)}.", exit_code=ending.exit_code)
        return self._end("completed", exit_code=ending.exit_code)

    def _say(self, turn: int, kind: int, text: str) -> None:
        if text:
            self._transcript.add_output(_KINDS[kind], turn, text, {}, self.place)

    async def _ask_to_stop(self) -> None:
        await self._link().signal(signal.SIGTERM)
