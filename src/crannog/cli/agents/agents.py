"""`crannog agent`: declaring agents, and deploying managed ones."""

from __future__ import annotations

from pathlib import Path

import click

from crannog import Agent, AgentInfo
from crannog.cli.agents.session_start import task
from crannog.cli.display import json_option, show_json, show_table
from crannog.cli.messages import say
from crannog.cli.removal import for_each, needless_force_option
from crannog.sdk.agent_files import read_declaration
from crannog.sdk.yaml_types import to_yaml


@click.group(commands={"run": task})
def agent() -> None:
    """Add agents, and deploy managed ones.

    \b
      crannog agent deploy ./reviewer --activate
      crannog agent run reviewer 'Review the last commit' .
    """


@agent.command()
@click.argument("name", required=False)
@json_option
def ls(name: str | None, as_json: bool) -> None:
    """List agents, or the revisions of a managed one."""
    if not name:
        agents = Agent.list()
        rows = [[each.name, each.kind, _state(each), each.description or ""] for each in agents]
        return show_json(agents) if as_json else show_table(["NAME", "KIND", "REVISION", "DESCRIPTION"], rows)
    revisions = Agent.revisions(name)
    rows = [
        [
            f"{each.revision}{' (active)' * each.active}",
            each.package.agent,
            each.package.model or "-",
            each.owner,
            f"{each.created_at.astimezone():%Y-%m-%d %H:%M}",
        ]
        for each in revisions
    ]
    return (
        show_json(revisions)
        if as_json
        else show_table(["REVISION", "AGENT", "MODEL", "BY", "DEPLOYED"], rows)
    )


def _state(info: AgentInfo) -> str:
    return f"{info.active or 'none active'} of {info.revisions}" if info.revisions else "-"


@agent.command()
@click.argument("name")
@json_option
def show(name: str, as_json: bool) -> None:
    """Print an agent's declaration as YAML, which `add` takes back; or a managed one's package."""
    info = Agent.get(name)
    if as_json:
        return show_json(info)
    shown = info.spec or Agent.revisions(name)[(info.active or info.revisions) - 1].package
    return click.echo(to_yaml(shown), nl=False)


@agent.command()
@click.argument("file", type=click.Path(readable=False, allow_dash=True))
@click.option("--name", help="Default: the file's.")
def add(file: str, name: str | None) -> None:
    """Declare an agent from a YAML file, and print its name."""
    if file == "-" and not name:
        raise click.UsageError("Give --name.")
    click.echo(Agent.add(name or Path(file).stem, read_declaration(file)).name)


@agent.command()
@click.argument("folder", default=".", type=click.Path(readable=False))
@click.option("--name", help="Default: the package's, or else the folder's.")
@click.option("--activate", "at_once", is_flag=True, help="Activate it too.")
def deploy(folder: str, name: str | None, at_once: bool) -> None:
    """Make the next revision from a folder with an agent.yaml, and print its number."""
    made = Agent.deploy(folder, name=name)
    click.echo(made.revision)
    if at_once:
        Agent.activate(made.name, made.revision)
    else:
        say(f"`crannog agent activate {made.name} {made.revision}` puts it to use")


@agent.command()
@click.argument("name")
@click.argument("revision", type=click.IntRange(1), required=False)
def activate(name: str, revision: int | None) -> None:
    """Point a managed agent at a revision: by default the newest, or an earlier one to roll back."""
    say(f"{name} is at revision {Agent.activate(name, revision).revision}")


@agent.command()
@click.argument("name")
@needless_force_option
def retire(name: str) -> None:
    """Let nothing new start with a managed agent. Its sessions go on."""
    Agent.retire(name)


@agent.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@needless_force_option
def rm(names: tuple[str, ...]) -> int:
    """Remove added agents, or retired ones with their revisions."""
    return for_each(names, Agent.delete)
