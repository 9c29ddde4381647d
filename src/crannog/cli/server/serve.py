"""`crannog serve`."""

from __future__ import annotations

import os
import re
import sys
from typing import Any

import click

from crannog.model import codec
from crannog.model.errors import InvalidRequestError, UnsupportedError
from crannog.model.home import local_home
from crannog.model.serving import DATABASE_VARIABLE, Serving

_FILE = click.Path(exists=True, dir_okay=False, resolve_path=False)

state_option = click.option(
    "--state",
    type=click.Path(file_okay=False),
    envvar="CRANNOG_STATE",
    callback=lambda _ctx, _param, path: os.path.realpath(
        os.path.expanduser(path or f"{local_home()}-server")
    ),
    help="The server's directory. Default: ~/.local/share/crannog-server.",
)


def _parse_address(_ctx: click.Context, _param: click.Parameter, text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:(?:\[(.+)\]|([^:]*)):)?([0-9]{1,5})", text)
    if not match or int(match[3]) > 65535:
        raise click.BadParameter("write HOST:PORT, such as 0.0.0.0:7420.")
    return match[1] or match[2] or Serving().host, int(match[3])


@click.command()
@click.option(
    "--listen",
    default=f"{Serving().host}:{Serving().port}",
    show_default=True,
    metavar="HOST:PORT",
    callback=_parse_address,
)
@state_option
@click.option(
    "--database",
    envvar=DATABASE_VARIABLE,
    metavar="URL",
    help=f"Keep records in PostgreSQL. With a password in it, set {DATABASE_VARIABLE} instead.",
)
@click.option(
    "--storage", envvar="CRANNOG_STORAGE", metavar="s3://BUCKET[/FOLDER]", help="Keep snapshots there too."
)
@click.option("--tls-cert", type=_FILE, help="The certificate chain, as PEM.")
@click.option("--tls-key", type=_FILE, help="Its key.")
@click.option("--behind-proxy", is_flag=True, help="A proxy in front does TLS.")
@click.option(
    "--preview-domain",
    metavar="DOMAIN[:PORT]",
    help="Published ports get hosts under this; or none. Default on loopback: preview.localhost.",
)
@click.option(
    "--allow-private", multiple=True, metavar="CIDR[:PORT]", help="Let rules reach this private range."
)
@click.option("--trust-mirrors", is_flag=True, help="Let sandboxes use this host's own package mirrors.")
@click.option("--new-admin-key", is_flag=True, help="Write another key to admin.key, in place of a lost one.")
@click.option(
    "--log-level", type=click.Choice(["warning", "info"]), default="warning", help="info logs each call."
)
def serve(listen: tuple[str, int], state: str, database: str | None, **options: Any) -> None:
    """Serve sandboxes to a team, and print the URL.

    The first start writes an admin's key to admin.key in the state directory. SIGTERM leaves sandboxes
    running for the next start; Ctrl+C hibernates them.
    """
    if sys.platform != "linux":
        raise UnsupportedError("A server runs on Linux only.")
    if state == local_home():
        raise InvalidRequestError(
            f"{state} is the local daemon's home.", "Give the server a --state of its own."
        )
    options |= {name: os.path.abspath(options[name]) for name in ("tls_cert", "tls_key") if options[name]}
    if database is not None:
        if not database.strip():
            raise InvalidRequestError("--database is empty.", "Give a URL like postgresql://HOST/NAME.")
        os.environ[DATABASE_VARIABLE] = database
    serving = codec.encode(Serving(host=listen[0], port=listen[1], **options))
    os.execv(sys.executable, [sys.executable, "-P", "-m", "crannog.daemon.serve", state, serving.decode()])
