"""Shows a session's events: the reply on standard output, and all else on standard error."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Iterable
from typing import TextIO

import click

from crannog import CrannogError, Session, SessionEvent
from crannog.cli.display import show_json
from crannog.cli.main import OWN_FAILURE
from crannog.cli.messages import printable, say, show_error

_STEERING = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Printer:
    """With `as_history` it also shows the messages, as a conversation, and all on standard output."""

    def __init__(self, *, as_history: bool = False) -> None:
        self.code = 0
        self._as_history = as_history
        self._messages: dict[int | None, str] = {}
        self._is_mid_line = False

    def show_all(self, events: Iterable[SessionEvent]) -> None:
        for event in events:
            self.show(event)

    def show(self, event: SessionEvent) -> None:
        match event.type:
            case "message":
                self._messages[event.turn] = event.text
            case "started":
                self._show_message(event)
            case "text":
                self._write(sys.stdout, event.text)
                self._is_mid_line = not event.text.endswith("\n") if event.text else self._is_mid_line
            case "stderr":
                self._write(sys.stderr, event.text)
            case "tool" if event.text and event.data.get("sessionUpdate") == "tool_call":
                self._aside(f"· {event.text[:200]}")
            case "notice" | "checkpoint_failed":
                self._end_line()
                say(event.text)
            case "closed":
                self._aside("The session has ended.")
            case "ended":
                self._show_message(event)
                self._conclude(event)

    def _conclude(self, event: SessionEvent) -> None:
        ending, status = event.data, event.data["status"]
        if self._as_history or "exit_code" not in ending:  # A command's output is left as it is.
            self._end_line()
        self.code = ending.get("exit_code", 0) if status == "completed" else OWN_FAILURE
        if ending.get("truncated"):
            say("the turn said more than is kept of one, so its end is missing")
        if status != "completed":
            cause = f": {ending['error']}" if "error" in ending else "."
            words = "failed" if status == "failed" else f"was {status}"
            show_error(CrannogError(f"Turn {event.turn} {words}{cause}", ending.get("hint", "")))
        elif ending.get("stop_reason", "end_turn") != "end_turn":
            self.code = 1
            say(f"the agent stopped early: {ending['stop_reason'].replace('_', ' ')}")
        elif self.code:
            self._aside(f"exit code {self.code}", only_in_history=True)

    def _show_message(self, event: SessionEvent) -> None:
        if (text := self._messages.pop(event.turn, None)) and self._as_history:
            self._end_line()
            click.secho(
                "\n".join(f"> {printable(line.expandtabs())}" for line in text.splitlines()), bold=True
            )

    def _aside(self, text: str, *, only_in_history: bool = False) -> None:
        if self._as_history or (sys.stderr.isatty() and not only_in_history):
            self._end_line()
            click.secho(printable(text), dim=True, err=not self._as_history)

    def _end_line(self) -> None:
        if self._is_mid_line:
            self._write(sys.stdout, "\n")
        self._is_mid_line = False

    def _write(self, stream: TextIO, text: str) -> None:
        shown = _STEERING.sub("", text) if stream.isatty() else text
        stream.buffer.write(shown.encode(errors="replace"))
        stream.buffer.flush()


def converse(session: Session, text: str, *, as_json: bool, provider: str | None = None) -> int:
    """Sends a message, shows its turn, and returns the exit code. Ctrl+C cancels the turn."""
    number, printer = session.send(text, wait=False, provider=provider).number, Printer()
    try:
        if as_json:
            show_json(turn := session.turn(number, wait=True))
            return (turn.exit_code or int(not turn.success)) if turn.status == "completed" else OWN_FAILURE
        printer.show_all(session.events(turn=number, follow=True))
    except KeyboardInterrupt:
        with contextlib.suppress(CrannogError):
            session.cancel(number)
        raise
    return printer.code
