"""`crannog secret`: keys that sandboxes use and cannot read."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

import click

from crannog import InvalidRequestError, NotFoundError, Policy, Secret, SecretInfo
from crannog.cli.display import json_option, show_json, show_table
from crannog.cli.messages import say
from crannog.cli.options import combined, complete_sandbox, split_rules
from crannog.cli.removal import for_each, needless_force_option
from crannog.model.network import allow_command
from crannog.model.secrets import SERVICES, service_called
from crannog.sdk.dotenv_file import read_dotenv
from crannog.sdk.text_file import read_text

_scope_options = combined(
    click.option(
        "--member",
        is_flag=False,
        flag_value="",
        metavar="[NAME]",
        help="For one member's sandboxes; or yours.",
    ),
    click.option(
        "--sandbox", shell_complete=complete_sandbox, help="For this sandbox, which gets it at once."
    ),
)


@click.group()
def secret() -> None:
    """Store keys that sandboxes can use and cannot read.

    A sandbox has a placeholder in the key's variable. The gateway writes the real value into requests
    to the key's own hosts.

    \b
      crannog secret set anthropic
      crannog run --secret anthropic -- python agent.py
    """


# So that a value typed as an argument is refused without being quoted.
@secret.command("set", context_settings={"allow_extra_args": True})
@click.argument("name")
@click.option("--from-env", metavar="VARIABLE", help="Take the value from this variable of yours.")
@click.option("--service", type=click.Choice(list(SERVICES)), help="Where NAME is not the service's own.")
@click.option("--host", "hosts", multiple=True, help="A host that may be sent it.")
@click.option("--env", multiple=True, metavar="VARIABLE", help="Its variable. Default: NAME in capitals.")
@click.option("--header", help="Default: Authorization.")
@click.option("--format", help="Default: 'Bearer {}' in Authorization, and '{}' in any other header.")
@click.option("--readable", is_flag=True, help="Give processes the value itself, as for a database password.")
@click.option(
    "--runners/--no-runners",
    default=None,
    help="Whether runners may be sent it. Alone, it needs no value for a secret that exists.",
)
@_scope_options
@click.pass_context
def store(
    ctx: click.Context,
    /,
    name: str,
    from_env: str | None,
    hosts: tuple[str, ...],
    runners: bool | None,
    **options: Any,
) -> None:
    """Store or rotate one, and print its fingerprint.

    The value is asked for, or read from standard input. NAME is anthropic, openai, google or github,
    or one of your own with --host or --readable.
    """
    if ctx.args or "=" in name:
        raise click.UsageError("A value is not an argument, which others can see: give it on standard input.")
    scope = {key: options.pop(key) for key in ("member", "sandbox")}
    value = _value(name, from_env) if from_env or not sys.stdin.isatty() else None
    if runners is not None and not (value or from_env or hosts or any(options.values())):
        with contextlib.suppress(NotFoundError):
            click.echo(Secret.grant(name, runners=runners, **scope).fingerprint)
            return
    value = _value(name, None) if value is None else value
    info = Secret.set(name, value, hosts=split_rules(hosts), runners=bool(runners), **options, **scope)
    if runners is False and info.runners:
        Secret.grant(name, runners=False, **scope)
    click.echo(info.fingerprint)
    for host in () if info.service else info.hosts:
        if "*" not in host and (verdict := Policy(sandbox=scope["sandbox"]).check(host)).missing:
            say(f"sandboxes cannot reach {host} yet: {allow_command(list(verdict.missing))}")


def _value(name: str, variable: str | None) -> str:
    if variable:
        if variable not in os.environ:
            raise InvalidRequestError(
                "--from-env names a variable that is not set.", "Give its name, without $."
            )
        return os.environ[variable]
    if sys.stdin.isatty():
        return str(click.prompt(f"Value of {name}", hide_input=True, err=True))
    return read_text("-").removesuffix("\n")


@secret.command("import")
@click.argument("file", required=False, type=click.Path(allow_dash=True, dir_okay=False))
@click.option("--readable", is_flag=True, help="Store the file's other variables too, as readable secrets.")
@_scope_options
def load(file: str | None, readable: bool, **scope: Any) -> int:
    """Store the known services' keys from your variables, or from a .env FILE."""
    if readable and not file:
        raise click.UsageError("--readable needs a file.")
    variables = {name: value for name, value in (read_dotenv(file) if file else os.environ).items() if value}
    found = {
        name: variables[variable]
        for name, service in SERVICES.items()
        for variable in reversed(service.env)
        if variable in variables
    }
    others = [name for name in variables if not service_called(name)] if file else []
    if readable:
        found |= {name: variables[name] for name in others}
    elif others:
        say(f"left out {', '.join(others)}: use `crannog secret set` with --host, or --readable")
    if not found:
        known = ", ".join(variable for service in SERVICES.values() for variable in service.env)
        raise InvalidRequestError(f"None of {known} is set.")

    stored = {info.name for info in Secret.list()}  # Those keep their hosts, and do not become readable.

    def keep(name: str) -> None:
        info = Secret.set(name, found[name], readable=name in others and name not in stored, **scope)
        click.echo(f"{name} {info.fingerprint}")

    return for_each(tuple(found), keep)


@secret.command()
@json_option
def ls(as_json: bool) -> None:
    """List them, with a fingerprint for each value."""
    found = Secret.list()
    if as_json:
        return show_json(found)
    rows = [[each.name, each.scope, ", ".join(each.env), _reach(each), each.fingerprint] for each in found]
    return show_table(["NAME", "FOR", "VARIABLES", "SENT TO", "FINGERPRINT"], rows)


def _reach(info: SecretInfo) -> str:
    return ("(readable)" if info.readable else ", ".join(info.hosts)) + " (also on runners)" * info.runners


@secret.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@needless_force_option
@_scope_options
def rm(names: tuple[str, ...], **scope: Any) -> int:
    """Delete them. No later request carries one."""
    return for_each(names, lambda name: Secret.delete(name, **scope))
