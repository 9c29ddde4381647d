"""`crannog environment`: named sets of variables and secrets."""

from __future__ import annotations

import click

from crannog import Environment, EnvironmentInfo
from crannog.cli.display import json_option, needless_json_option, show_json, show_table
from crannog.cli.messages import say
from crannog.cli.options import env_option, parse_variables, secret_option
from crannog.cli.removal import for_each, needless_force_option


@click.group()
def environment() -> None:
    """Keep named sets of variables and secrets.

    \b
      crannog environment import staging .env
      crannog run --environment staging -- make test
    """


@environment.command("set")
@click.argument("name")
@click.argument("variables", metavar="[VARIABLE=VALUE]...", nargs=-1, callback=parse_variables)
@env_option
@secret_option
@click.option("--from-file", "file", type=click.Path(allow_dash=True), help="A .env file, as for `import`.")
def change(
    name: str, variables: dict[str, str], env: dict[str, str], secrets: tuple[str, ...], file: str | None
) -> None:
    """Make one, or add to one."""
    info = Environment.set(name, variables | env, secrets=secrets, file=file)
    if file:
        _tell_secrets(info)


environment.add_command(
    click.Command("create", callback=change.callback, params=change.params, help=change.help, hidden=True)
)


@environment.command("import")
@click.argument("name")
@click.argument("file", type=click.Path(allow_dash=True), default=".env")
def load(name: str, file: str) -> None:
    """Make one, or add to one, from a .env file.

    A known service's key becomes a secret that sandboxes cannot read. Whatever else looks like a
    credential becomes a readable secret, which is encrypted and never shown.
    """
    _tell_secrets(Environment.set(name, file=file))


def _tell_secrets(info: EnvironmentInfo) -> None:
    say(f"variables: {', '.join(info.variables) or 'none'}; secrets: {', '.join(info.secrets) or 'none'}")


@environment.command()
@click.argument("name")
@click.argument("unwanted", metavar="VARIABLE|SECRET...", nargs=-1, required=True)
def unset(name: str, unwanted: tuple[str, ...]) -> None:
    """Take variables or secrets out of one."""
    Environment.set(name, remove=unwanted)


@environment.command()
@json_option
def ls(as_json: bool) -> None:
    """List them."""
    found = Environment.list()
    if as_json:
        return show_json(found)
    rows = [[each.name, ", ".join(each.variables) or "-", ", ".join(each.secrets) or "-"] for each in found]
    return show_table(["NAME", "VARIABLES", "SECRETS"], rows)


@environment.command()
@click.argument("name")
@needless_json_option
def show(name: str) -> None:
    """Print one as JSON."""
    show_json(Environment.get(name))


@environment.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@needless_force_option
def rm(names: tuple[str, ...]) -> int:
    """Delete them, with the secrets that were imported into them."""
    return for_each(names, Environment.delete)
