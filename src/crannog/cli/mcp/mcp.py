"""`crannog mcp`: servers whose tools are used from inside sandboxes."""

from __future__ import annotations

import json
import re
import shlex
import sys
import textwrap
from typing import Any

import click

from crannog import Mcp, Policy, Sandbox
from crannog.cli.display import json_option, show_json, show_table
from crannog.cli.mcp.mcp_serve import serve
from crannog.cli.messages import printable, say
from crannog.cli.options import env_option, sandbox_argument, secret_option
from crannog.cli.removal import for_each, needless_force_option
from crannog.model import codec
from crannog.model.errors import InvalidRequestError
from crannog.model.network import allow_command
from crannog.model.tools import MCP_SECONDS
from crannog.sdk.text_file import read_text

_timeout_option = click.option(
    "--timeout",
    metavar="DURATION",
    default=f"{MCP_SECONDS}s",
    show_default=True,
    help="Give up after this long.",
)


@click.group()
def mcp() -> None:
    """Define MCP servers for sandboxes, call their tools, or serve sandboxes as tools.

    \b
      crannog mcp add files -- npx -y @modelcontextprotocol/server-filesystem /workspace
      crannog create --name web --mcp files
      crannog mcp call web files list_directory '{"path": "/workspace"}'
    """


mcp.add_command(serve)


def _parse_headers(_ctx: click.Context, _param: click.Parameter, items: tuple[str, ...]) -> dict[str, str]:
    pairs = [re.split("[:=]", item, maxsplit=1) for item in items]
    if any(len(pair) < 2 for pair in pairs):
        raise click.BadParameter("Write it as 'Name: value'.")
    if len(headers := {name.strip(): value.strip() for name, value in pairs}) < len(pairs):
        raise click.BadParameter("A header is given twice.")
    return headers


@mcp.command()
@click.argument("name")
@click.argument("words", metavar="URL | -- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
@env_option
@click.option(
    "-H",
    "--header",
    "headers",
    multiple=True,
    metavar="'NAME: VALUE'",
    callback=_parse_headers,
    help="Send this header. A key in it is kept as a secret.",
)
@secret_option
@click.option("--description")
def add(name: str, words: tuple[str, ...], **options: Any) -> None:
    """Add or replace one. A command runs in each sandbox that has the server.

    ${VARIABLE} in a header or a variable, or as an argument, is the sandbox's variable of that name.
    """
    if "://" not in words[0].partition(" ")[0]:
        # One word with spaces is a line for the shell.
        command = words[0] if len(words) == 1 and " " in words[0] else words
        return click.echo(Mcp.add(name, command=command, **options).name)
    if words[1:]:
        raise click.UsageError("A URL takes no arguments.")
    info = Mcp.add(name, url=words[0], **options)
    click.echo(info.name)
    for secret in info.definition.secrets:
        if secret not in options["secrets"]:
            say(f"the key in its header is kept as the secret {secret}")
    is_in_sandbox = re.match(r"\w+://(localhost|127\.[\d.]+|\[::1\])([:/]|$)", words[0], re.IGNORECASE)
    if is_in_sandbox:
        say("that address is each sandbox's own; the host is host.crannog.internal")
    elif (verdict := Policy().check(words[0], method="POST")).missing:
        say(f"sandboxes cannot reach {verdict.host} yet: {allow_command(list(verdict.missing))}")
    return None


@mcp.command()
@json_option
def ls(as_json: bool) -> None:
    """List them."""
    found = Mcp.list()
    if as_json:
        return show_json(found)
    servers = {each.name: each.definition for each in found}
    rows = [
        [name, each.url or shlex.join(each.command), ", ".join(each.secrets)]
        for name, each in servers.items()
    ]
    return show_table(["NAME", "URL OR COMMAND", "SECRETS"], rows)


@mcp.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@needless_force_option
def rm(names: tuple[str, ...]) -> int:
    """Delete them, with the secrets that were made from their headers."""
    return for_each(names, Mcp.delete)


@mcp.command()
@sandbox_argument
@click.argument("server", required=False)
@_timeout_option
@json_option
def tools(sandbox: str, server: str | None, timeout: str, as_json: bool) -> None:
    """List the tools of a sandbox's servers, or of one. --json has their arguments."""
    found = Sandbox.get(sandbox).mcp.tools(server, timeout=timeout)
    rows = [[each.server, each.name[:100], textwrap.shorten(each.description[:500], 80)] for each in found]
    return show_json(found) if as_json else show_table(["SERVER", "TOOL", "DESCRIPTION"], rows)


@mcp.command()
@sandbox_argument
@click.argument("server")
@click.argument("tool")
@click.argument("arguments", default="{}")
@_timeout_option
@json_option
def call(sandbox: str, server: str, tool: str, arguments: str, timeout: str, as_json: bool) -> int:
    """Call a tool, and print its text. It exits with 1 if the tool fails.

    ARGUMENTS is a JSON object, or - for one on standard input.
    """
    text = read_text("-") if arguments == "-" else arguments
    try:
        given = codec.decode(text, dict[str, Any])
    except InvalidRequestError as error:
        raise InvalidRequestError(
            error.message, """Write the arguments like '{"name": "value"}'."""
        ) from None
    result = Sandbox.get(sandbox).mcp.call(server, tool, given, timeout=timeout)
    if as_json:
        show_json(result)
        return int(result.is_error)
    text = result.text or ("" if result.structured is None else json.dumps(result.structured, indent=2))
    if sys.stdout.isatty():
        text = "\n".join(printable(line.expandtabs()) for line in text.splitlines())
    click.echo(text.encode(errors="replace"), nl=not text.endswith("\n"))
    if others := sum(block.get("type") != "text" for block in result.content):
        say(f"--json also shows what is not text: {others} more of its blocks")
    return int(result.is_error)
