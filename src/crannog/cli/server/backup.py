"""`crannog backup`."""

from __future__ import annotations

import os
import sys

import click
from click.core import ParameterSource

from crannog.cli.cloud import use_cloud
from crannog.cli.server.serve import state_option
from crannog.model.backup_file import saving_backup
from crannog.model.errors import InvalidRequestError, UnsupportedError
from crannog.model.home import local_home
from crannog.model.whole_file import write_all
from crannog.sdk.client import default_client
from crannog.sdk.sync.api import api_of
from crannog.sdk.sync.files import receive


class _CreatesByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_bare = args and args[0] not in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, ["create", *args] if is_bare else args)


@click.group(cls=_CreatesByDefault)
def backup() -> None:
    """Back up a server's state, or restore it.

    `crannog backup FILE` is short for `crannog backup create FILE`.
    """


@backup.command()
@click.argument("file", type=click.Path(dir_okay=False))
@state_option
@click.option("--cloud", is_flag=True, help="Ask the server that you are signed in to.")
@click.pass_context
def create(ctx: click.Context, file: str, state: str, cloud: bool) -> None:
    """Write all of a server's state to one file.

    The server may be running. The file holds the keys to all secrets, so keep it private.
    """
    cloud = cloud or bool(ctx.find_root().params.get("cloud"))
    source = ctx.get_parameter_source("state")
    if cloud and source is ParameterSource.COMMANDLINE:
        raise click.UsageError("Give --cloud or --state, not both.")
    if cloud:
        use_cloud()
    elif source is not ParameterSource.DEFAULT or not default_client().url:
        _on_this_machine("create", file, state)
    with saving_backup(file) as descriptor:
        for chunk in receive(api_of(None), "/v1/backup"):
            write_all(descriptor, chunk)


@backup.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False))
@state_option
@click.pass_context
def restore(ctx: click.Context, file: str, state: str) -> None:
    """Fill a new or empty state directory from a backup.

    Run it as the user who will run `crannog serve` there. Every sandbox comes back hibernated.
    """
    if ctx.find_root().params.get("cloud"):
        raise click.UsageError("A restore is made on the server's machine. Leave out --cloud.")
    _on_this_machine("restore", file, state)


def _on_this_machine(action: str, file: str, state: str) -> None:
    if sys.platform != "linux":
        raise UnsupportedError("A server's state lies on Linux only.", "Back it up with --cloud.")
    if state == local_home():
        raise InvalidRequestError(f"{state} is the local daemon's home.", "Give a server's --state.")
    os.execv(sys.executable, [sys.executable, "-P", "-m", "crannog.daemon.backup", action, file, state])
