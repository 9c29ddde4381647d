"""`crannog mcp serve`."""

from __future__ import annotations

from typing import Any

import click

from crannog.cli.options import complete_sandbox
from crannog.cli.sandboxes.create import sandbox_options


@click.command()
@click.argument("paths", metavar="[PATH[:ro]]...", nargs=-1, type=click.Path(readable=False))
@click.option("--sandbox", shell_complete=complete_sandbox, help="Work in this one, which exists already.")
@click.option("--rm", "is_temporary", is_flag=True, help="Use a new sandbox, and delete it at the end.")
@sandbox_options
def serve(paths: tuple[str, ...], sandbox: str | None, is_temporary: bool, **options: Any) -> None:
    """Offer a sandbox as tools to an MCP client, on standard input and output.

    The sandbox is made at the first call of a tool, and kept. The same options give the same one again, in
    the same directory or with the same --key. The first PATH is shared as /workspace.
    """
    from crannog.cli.mcp.mcp_relay import relay
    from crannog.cli.mcp.mcp_sandbox import ServedSandbox

    relay(ServedSandbox(sandbox, paths, options, is_temporary=is_temporary))
