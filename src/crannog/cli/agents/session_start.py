"""`crannog session start` and `task`."""

from __future__ import annotations

import os
from typing import Any

import click

from crannog import Session
from crannog.cli.agents.turns import converse
from crannog.cli.display import json_option
from crannog.cli.messages import say
from crannog.cli.options import combined
from crannog.cli.sandboxes.create import create_arguments, source_options, work_options
from crannog.sdk.client import default_client
from crannog.sdk.git_identity import git_identity
from crannog.sdk.text_file import read_text

_session_options = combined(
    click.argument("paths", metavar="[PATH[:ro]]...", nargs=-1, type=click.Path(readable=False)),
    click.option("--name", help="A name to find it by."),
    click.option("--model", help="Default: the agent's own."),
    click.option(
        "--clone", is_flag=True, help="Work on a copy of PATH; `crannog pull` brings the work back."
    ),
    source_options,
    work_options,
    click.option("--idle-timeout", metavar="DURATION", help="Checkpoint and stop after this long idle."),
)


@click.command()
@click.argument("agent")
@_session_options
def start(agent: str, **options: Any) -> None:
    """Start a conversation with an agent, and print its id.

    Its sandbox is made for its first message. The first PATH is shared as /workspace.
    """
    click.echo(_begin(agent, **options).id)


@click.command()
@click.argument("agent")
@click.argument("text")
@_session_options
@click.option("--keep", is_flag=True, help="Keep its sandbox afterwards, stopped.")
@json_option
def task(agent: str, text: str, as_json: bool, keep: bool, **options: Any) -> int:
    """Give an agent one message in a new sandbox, and print its reply.

    A TEXT of - is standard input. The sandbox is deleted afterwards, unless it holds a clone.
    """
    text, keep = message_from(text), keep or _clones(options["paths"], options["clone"])
    session = _begin(agent, task=True, keep=keep, **options)
    try:
        code = converse(session, text, as_json=as_json)
    except Exception:
        if not session.info().turns:  # Its message was refused.
            session.delete()
        raise
    if keep:
        say(f"its sandbox, {session.id}, is kept")
    return code


def message_from(text: str) -> str:
    return read_text("-") if text == "-" else text


def _clones(paths: tuple[str, ...], clone: bool) -> bool:
    """A server cannot share this machine's directories."""
    return clone or bool(paths and default_client().server)


def _begin(agent: str, paths: tuple[str, ...], clone: bool, **options: Any) -> Session:
    project = (paths or (".",))[0].removesuffix(":ro")
    if clone := _clones(paths, clone):
        if len(paths) > 1 and default_client().server:
            raise click.UsageError("A session on a server takes one PATH.")
        options["mounts"] = (*(f"{path}:{os.path.abspath(path)}" for path in paths[1:]), *options["mounts"])
        from crannog.sdk.clone_source import project_at, project_label

        options["used_by"] |= project_label(project_at(project))
    options["env"] = git_identity(project) | options["env"]
    session = Session.start(agent, **create_arguments(() if clone else paths, options))
    if clone:
        from crannog.sdk.sync.clone import clone_into

        try:
            clone_into(session.sandbox(), project, tell=say)
            session.checkpoint()  # Or a sandbox that is lost early would come back without the project.
        except BaseException:
            session.delete()
            raise
    return session
