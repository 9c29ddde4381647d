"""`crannog session attach`: a conversation in the terminal."""

from __future__ import annotations

import os
import queue
import signal
import sys
import threading

import click

from crannog import CrannogError, Session, SessionEvent
from crannog.cli.agents.turns import Printer
from crannog.cli.messages import say, show_error

_RECENT_TURNS = 10


@click.command()
@click.argument("reference", metavar="SESSION")
@click.option("--after", type=click.IntRange(0), metavar="ID", help="Replay from this event; 0 is all.")
def attach(reference: str, after: int | None) -> None:
    """Show the latest turns, follow the next ones, and send each line that you type.

    Ctrl+C cancels what is under way. Ctrl+\\ or Ctrl+D detaches, and the session goes on.
    """
    session, is_typed = Session.get(reference), sys.stdin.isatty()
    if after is None:
        first = session.last_seen.turns - _RECENT_TURNS + 1
        after = next(iter(session.events(turn=first))).id - 1 if first > 1 else 0
    printer = Printer(as_history=True)
    for event in session.events(after):
        printer.show(event)
        after = event.id
    if session.last_seen.status == "ended":
        return
    # Events, lines that were typed, errors, Ctrl+C, and None at the end of the input.
    news: queue.SimpleQueue[SessionEvent | str | CrannogError | KeyboardInterrupt | None] = (
        queue.SimpleQueue()
    )

    def follow(after: int) -> None:
        try:
            for event in session.events(after, follow=True):
                news.put(event)
        except CrannogError as error:
            news.put(error)

    def read() -> None:
        # Not sys.stdin, whose lock a waiting thread would hold while the process ends.
        with open(0, encoding="utf-8-sig", errors="surrogateescape", closefd=False) as lines:
            for line in filter(str.strip, lines):
                news.put(line.rstrip("\n"))
        news.put(None)

    if is_typed:
        say(f"attached to {session.name}; type a message, or Ctrl+\\ to detach")
        signal.signal(getattr(signal, "SIGQUIT", signal.SIGTERM), lambda *_: os._exit(0))
    # As news, so that it cancels the turn even if it comes while something is being printed.
    usual = signal.signal(signal.SIGINT, lambda *_: news.put(KeyboardInterrupt()))
    threading.Thread(target=follow, args=[after], daemon=True).start()
    threading.Thread(target=read, daemon=True).start()
    while True:
        item = news.get()
        if isinstance(item, KeyboardInterrupt):
            if session.info().status != "working":
                raise item
            session.cancel()
            continue
        if isinstance(item, CrannogError):
            raise item
        if item is None:
            break
        if isinstance(item, str):
            _send(session, item)
            continue
        printer.show(item)
        after = item.id
        if item.type == "closed":
            return
    signal.signal(signal.SIGINT, usual)
    # What was piped in is seen through.
    if not is_typed and (last := session.info().turns):
        session.turn(last, wait=True)
        printer.show_all(session.events(after))


def _send(session: Session, text: str) -> None:
    try:
        session.send(text, wait=False)
    except CrannogError as error:
        show_error(error)
