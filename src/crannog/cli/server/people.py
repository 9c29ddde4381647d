"""`crannog member`, `team` and `key`."""

from __future__ import annotations

from datetime import datetime
from typing import Any

import click

from crannog import Workspace
from crannog.cli.display import json_option, show_json, show_table
from crannog.cli.messages import say
from crannog.cli.removal import confirm, for_each, force_option, needless_force_option
from crannog.model.scopes import ROLES, SCOPES, Role

_ROLE = click.Choice(ROLES)
_names_argument = click.argument("names", metavar="NAME...", nargs=-1, required=True)


def _split(_ctx: click.Context, _param: click.Parameter, items: tuple[str, ...]) -> tuple[str, ...]:
    if not all(words := [item.replace(",", " ").split() for item in items]):
        raise click.BadParameter("it is empty.")  # An unset variable must not make a key with every scope.
    return tuple(word for each in words for word in each)


def _day(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}" if moment else "never"


@click.group()
def member() -> None:
    """Invite people to the workspace, and set their roles.

    \b
      crannog --cloud member invite ada@example.com --role operator
    """


@member.command()
@click.argument("name")
@click.option("--role", type=_ROLE, help="Default: member.")
@click.option("--team", "teams", multiple=True, callback=_split, help="Put them in this team.")
@click.option("--runs-server", is_flag=True, help="Let them make workspaces, set quotas and back up.")
@click.option("--expires", "--ttl", "expires_in", default="7d", show_default=True, metavar="DURATION")
def invite(name: str, role: Role | None, **options: Any) -> None:
    """Print a link that `crannog login` takes once."""
    click.echo(Workspace().invite(name, role, **options))


@member.command("ls")
@json_option
def list_members(as_json: bool) -> None:
    """List them."""
    found = Workspace().members()
    if as_json:
        return show_json(found)
    rows = [
        [
            each.name,
            each.role + ", runs the server" * each.runs_server,
            ", ".join(each.teams) or "-",
            "joined" if each.has_joined else "invited",
        ]
        for each in found
    ]
    return show_table(["NAME", "ROLE", "TEAMS", "STATUS"], rows)


@member.command("set")
@click.argument("name")
@click.option("--role", type=_ROLE)
@click.option("--runs-server/--no-runs-server", default=None)
def change_member(name: str, role: Role | None, runs_server: bool | None) -> None:
    """Change one's role. Their keys follow at once."""
    if role is None and runs_server is None:
        raise click.UsageError("Say what to change, such as --role viewer.")
    Workspace().change_member(name, role, runs_server=runs_server)


@member.command("rm")
@_names_argument
@force_option
def remove_members(names: tuple[str, ...], force: bool) -> int:
    """Remove them. Their keys and secrets go; their sandboxes are hibernated and kept."""
    if not force:
        confirm(f"Remove {', '.join(names)}, with their keys and secrets?")
    return for_each(names, Workspace().remove_member)


@click.group()
def team() -> None:
    """Group members, to share sandboxes with."""


@team.command("create")
@click.argument("name")
@click.argument("members", metavar="[MEMBER]...", nargs=-1)
def create_team(name: str, members: tuple[str, ...]) -> None:
    """Make one, and print its name."""
    click.echo(Workspace().create_team(name, members).name)


@team.command()
@click.argument("name")
@click.argument("members", metavar="MEMBER...", nargs=-1, required=True)
def add(name: str, members: tuple[str, ...]) -> None:
    """Put members in one."""
    Workspace().change_team(name, add=members)


@team.command()
@click.argument("name")
@click.argument("members", metavar="MEMBER...", nargs=-1, required=True)
def remove(name: str, members: tuple[str, ...]) -> None:
    """Take members out of one."""
    Workspace().change_team(name, remove=members)


@team.command("ls")
@json_option
def list_teams(as_json: bool) -> None:
    """List them."""
    found = Workspace().teams()
    if as_json:
        return show_json(found)
    return show_table(["NAME", "MEMBERS"], [[each.name, ", ".join(each.members) or "-"] for each in found])


@team.command("rm")
@click.argument("name")
@needless_force_option
def delete_team(name: str) -> None:
    """Delete one, and end what was shared with it."""
    Workspace().delete_team(name)


@click.group()
def key() -> None:
    """Make and revoke API keys.

    \b
      crannog --cloud key create ci --scope sandbox.use --expires 30d
    """


@key.command("create")
@click.argument("given", metavar="[NAME]", required=False)
@click.option("--name", help="The same as NAME.")
@click.option("--scope", "--scopes", "scopes", multiple=True, callback=_split, help="Default: all of yours.")
@click.option("--expires", "--ttl", "expires_in", default="90d", show_default=True, metavar="DURATION")
@click.option("--member", help="For another member, such as a bot.")
def create_key(given: str | None, name: str | None, **options: Any) -> None:
    """Make one and print it, this once.

    It never outlasts the key that makes it; --expires 0 is as long as that.
    """
    made = Workspace().create_key(given or name or "key", **options)
    click.echo(made.key)
    say(f"its id is {made.id}, and it expires {_day(made.expires_at)}")


@key.command("ls")
@json_option
def list_keys(as_json: bool) -> None:
    """List yours; for an admin, everyone's."""
    found = Workspace().keys()
    if as_json:
        return show_json(found)
    rows = [
        [
            each.id,
            each.name,
            each.member,
            _day(each.expires_at),
            _day(each.last_used_at),
            " ".join(each.scopes),
        ]
        for each in found
    ]
    return show_table(["ID", "NAME", "MEMBER", "EXPIRES", "LAST USED", "SCOPES"], rows)


@key.command()
@click.argument("references", metavar="ID|NAME...", nargs=-1, required=True)
@needless_force_option
def revoke(references: tuple[str, ...]) -> int:
    """Revoke them, and end their streams."""
    workspace = Workspace()
    known = workspace.keys()

    def id_of(reference: str) -> str:
        if reference.startswith("crn_"):  # The key itself, which must not travel in a URL.
            return f"key-{reference.split('_')[1]}"
        if len(named := [each.id for each in known if each.name == reference]) > 1:
            raise click.UsageError(f"Several keys are named {reference}; give an id: {', '.join(named)}.")
        return named[0] if named else reference

    return for_each(tuple(map(id_of, references)), workspace.revoke_key)


key.add_command(
    click.Command("rm", callback=revoke.callback, params=revoke.params, help=revoke.help, hidden=True)
)


@key.command()
@json_option
def scopes(as_json: bool) -> None:
    """List the scopes, with the least role that has each."""
    rows = [[name, role or "runs the server", allows] for name, (role, allows) in SCOPES.items()]
    if as_json:
        return show_json([dict(zip(("scope", "role", "allows"), row, strict=True)) for row in rows])
    return show_table(["SCOPE", "ROLE", "ALLOWS"], rows)
