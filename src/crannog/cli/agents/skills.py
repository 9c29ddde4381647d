"""`crannog skill`: folders of instructions and scripts, for the agents in sandboxes."""

from __future__ import annotations

import textwrap

import click

from crannog import Sandbox, Skill
from crannog.cli.display import json_option, show_json, show_table
from crannog.cli.options import complete_sandbox, env_option, sandbox_argument
from crannog.cli.removal import for_each, needless_force_option
from crannog.cli.running.console import run_command
from crannog.cli.running.execute import CommandLine
from crannog.model.units import format_bytes
from crannog.sdk.command import command_spec


@click.group()
def skill() -> None:
    """Keep skills, which agents find in their sandboxes.

    \b
      crannog skill add ./pdf-forms
      crannog skill run web pdf-forms -- scripts/fill.py /workspace/form.pdf
    """


@skill.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path())
def add(paths: tuple[str, ...]) -> int:
    """Add or replace skills, and print their names.

    PATH is a folder with a SKILL.md, or a zip, tar or tar.gz file of one.
    """
    return for_each(paths, lambda path: click.echo(Skill.add(path).name))


@skill.command()
@click.option(
    "--sandbox", shell_complete=complete_sandbox, help="Bring this one's up to date, and list those."
)
@json_option
def ls(sandbox: str | None, as_json: bool) -> None:
    """List them."""
    if sandbox:
        placed = Sandbox.get(sandbox).skills.list()
        rows = [
            [each.name, each.path, "(its own)" if each.shadowed else each.checksum[:12]] for each in placed
        ]
        return show_json(placed) if as_json else show_table(["NAME", "PATH", "CHECKSUM"], rows)
    found = Skill.list()
    rows = [
        [each.name, format_bytes(each.size), each.checksum[:12], textwrap.shorten(each.description, 70)]
        for each in found
    ]
    return show_json(found) if as_json else show_table(["NAME", "SIZE", "CHECKSUM", "DESCRIPTION"], rows)


@skill.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@needless_force_option
def rm(names: tuple[str, ...]) -> int:
    """Delete them. They leave a sandbox before its agent's next turn."""
    return for_each(names, Skill.delete)


@skill.command(cls=CommandLine)
@sandbox_argument
@click.argument("name")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option("-i", "--interactive", is_flag=True, help="Pass on standard input.")
@click.option("-w", "--cwd", metavar="DIR", help="Start here, not in the skill's folder.")
@click.option("--timeout", metavar="DURATION", help="Kill it after this long, and exit with 124.")
@env_option
def run(
    sandbox: str,
    name: str,
    command: tuple[str, ...],
    interactive: bool,
    env: dict[str, str],
    cwd: str | None,
    timeout: str | None,
) -> int | None:
    """Run a command in a sandbox, in a skill's folder, which $SKILL_DIR names."""
    folder = Sandbox.get(sandbox).skills.get(name).path
    spec = command_spec(command, cwd or folder, {"SKILL_DIR": folder} | env, None, timeout)
    return run_command(sandbox, spec, stdin=interactive, tty=False)
