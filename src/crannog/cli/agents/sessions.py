"""`crannog session`: conversations with agents."""

from __future__ import annotations

import click

from crannog import Session, SessionInfo, Workspace
from crannog.cli.agents.session_attach import attach
from crannog.cli.agents.session_start import message_from, start, task
from crannog.cli.agents.turns import Printer, converse
from crannog.cli.display import json_option, needless_json_option, show_json, show_table
from crannog.cli.messages import printable, say
from crannog.cli.removal import confirm, for_each, force_option, needless_force_option
from crannog.cli.sandboxes.create import provider_option
from crannog.model import codec
from crannog.sdk.client import default_client

session_argument = click.argument("reference", metavar="SESSION")


@click.group(commands=[start, task, attach])
def session() -> None:
    """Hold a conversation with an agent, which outlives its sandbox.

    \b
      crannog session start claude . --name fix
      crannog session send fix 'Why does the build fail?'
    """


@session.command()
@session_argument
@click.argument("text")
@click.option("-d", "--detach", "--no-wait", is_flag=True, help="Only queue it, and print its turn's number.")
@provider_option
@json_option
def send(reference: str, text: str, detach: bool, provider: str | None, as_json: bool) -> int:
    """Send a message, and print the reply. A TEXT of - is standard input."""
    found, text = Session.get(reference), message_from(text)
    if not detach:
        return converse(found, text, as_json=as_json, provider=provider)
    turn = found.send(text, wait=False, provider=provider)
    show_json(turn) if as_json else click.echo(turn.number)
    return 0


@session.command()
@click.option("-a", "--all", "everything", is_flag=True, help="Those that have ended too.")
@json_option
def ls(everything: bool, as_json: bool) -> None:
    """List sessions."""
    found = [each.last_seen for each in Session.list() if everything or each.last_seen.status != "ended"]
    if as_json:
        return show_json(found)
    headings = ["NAME", "AGENT", "STATUS", "TURNS", "QUEUED", "PROVIDER", "LAST ACTIVE"]
    return show_table(headings, [_row(each) for each in found])


def _row(info: SessionInfo) -> list[str]:
    return [
        info.name,
        f"{info.agent}@{info.revision}" if info.revision else info.agent,
        info.status + " (checkpoint failed)" * bool(info.failure),
        str(info.turns),
        str(info.queued),
        info.provider or "-",
        f"{info.last_active_at.astimezone():%Y-%m-%d %H:%M}",
    ]


@session.command()
@session_argument
@json_option
def show(reference: str, as_json: bool) -> None:
    """Describe a session, and print its conversation."""
    found = Session.get(reference)
    info = found.last_seen
    if as_json:
        return show_json(info)
    name, agent, status, *_, provider, active = _row(info)
    checkpoint = (
        info.checkpoint_at and f"{info.checkpoint} of {info.checkpoint_at.astimezone():%Y-%m-%d %H:%M}"
    )
    facts = {"Name": name, "Id": info.id, "Agent": agent, "Status": status, "Provider": provider}
    facts |= {"Sandbox": info.sandbox or "-", "Checkpoint": checkpoint or "-", "Last active": active}
    facts |= {"Queued": str(info.queued)} if info.queued else {}
    facts |= {"Failure": info.failure} if info.failure else {}
    click.echo("".join(f"{label:<13}{printable(value)}\n" for label, value in facts.items()))
    return Printer(as_history=True).show_all(found.events())


@session.command()
@session_argument
@click.option("--after", type=click.IntRange(0), default=0, metavar="ID", help="Start after this event.")
@click.option("--turn", type=click.IntRange(1), help="Only this turn's.")
@click.option("-f", "--follow", is_flag=True, help="Go on until the turn or the session ends.")
@needless_json_option
def events(reference: str, after: int, turn: int | None, follow: bool) -> None:
    """Print a session's events, as a line of JSON each."""
    for event in Session.get(reference).events(after, turn=turn, follow=follow):
        click.echo(codec.encode(event))


@session.command()
@session_argument
@click.option("--turn", type=click.IntRange(1), help="Only this one.")
def cancel(reference: str, turn: int | None) -> None:
    """Cancel the turn in progress, and those that are queued."""
    Session.get(reference).cancel(turn)


@session.command()
@session_argument
def checkpoint(reference: str) -> None:
    """Checkpoint a session now, and print the snapshot's id."""
    click.echo(Session.get(reference).checkpoint().checkpoint)


@session.command()
@click.argument("references", metavar="SESSION...", nargs=-1, required=True)
@click.option("--keep", is_flag=True, help="Keep its sandbox, stopped, in place of a snapshot.")
@needless_force_option
def end(references: tuple[str, ...], keep: bool) -> int:
    """End sessions. Their conversations stay, and their files as a snapshot."""

    def end_one(reference: str) -> None:
        info = Session.get(reference).end(keep=keep)
        if info.failure and not keep:
            say(f"the last checkpoint failed: {info.failure}")
        if (
            place := f"the sandbox {info.id}"
            if info.sandbox
            else info.checkpoint and f"the snapshot {info.checkpoint}"
        ):
            say(f"{info.name} has ended; its files are in {place}")

    return for_each(references, end_one)


@session.command()
@click.argument("references", metavar="[SESSION]...", nargs=-1)
@click.option("--ended", is_flag=True, help="Every one of yours that has ended.")
@force_option
def rm(references: tuple[str, ...], ended: bool, force: bool) -> int:
    """Delete sessions, with their conversations, checkpoints, and sandboxes that were not kept."""
    if bool(references) == ended:
        raise click.UsageError("Give either names or --ended.")
    if ended:
        me = Workspace().me().member if default_client().url else None
        found = [each.last_seen for each in Session.list()]
        references = tuple(each.id for each in found if each.status == "ended" and me in (None, each.owner))
        if references and not force:
            confirm(f"Delete {len(references)} ended sessions, with their conversations and snapshots?")
    return for_each(references, lambda reference: Session.get(reference).delete())
