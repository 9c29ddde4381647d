"""`crannog image`."""

from __future__ import annotations

import sys
import time

import click

from crannog import Image
from crannog.cli.display import json_option, show_json, show_table
from crannog.cli.messages import printable
from crannog.cli.removal import force_option, needless_force_option
from crannog.model.errors import NotFoundError
from crannog.model.images import PullProgress
from crannog.model.references import parse_registry
from crannog.model.units import format_bytes, format_duration
from crannog.sdk.arguments import image_reference
from crannog.sdk.client import default_client
from crannog.sdk.sync.api import Api
from crannog.sdk.sync.image import ensure_image

_REDRAW_SECONDS, _LOG_SECONDS = 0.1, 5


class _Meter:
    """One line on standard error: redrawn on a terminal, and repeated now and then in a log."""

    def __init__(self, subject: str) -> None:
        self._subject = printable(subject)
        self._redraws = sys.stderr.isatty()
        self._latest = self._shown = ""
        self._due = 0.0

    def __enter__(self) -> _Meter:
        return self

    def __exit__(self, *_: object) -> None:
        self._show()
        if self._redraws and self._shown:
            click.echo(err=True)

    def pulled(self, progress: PullProgress) -> None:
        amounts = f"{format_bytes(progress.bytes_done)} of {format_bytes(progress.bytes)}"
        details = (
            f": {progress.layers_done} of {progress.layers} layers, {amounts}" if progress.layers else ""
        )
        self._note(f"pulling {self._subject}{details}")

    def sent(self, done: int, total: int) -> None:
        self._note(
            f"importing {self._subject}: {format_bytes(done)}" + f" of {format_bytes(total)}" * bool(total)
        )

    def _note(self, text: str) -> None:
        self._latest = text
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + (_REDRAW_SECONDS if self._redraws else _LOG_SECONDS)
            self._show()

    def _show(self) -> None:
        if self._latest == self._shown:
            return
        self._shown, line = self._latest, f"crannog: {self._latest}"
        # With wrapping off, so that a long name does not scroll the terminal.
        click.echo(
            f"\r\x1b[K\x1b[?7l{line}\x1b[?7h" if self._redraws else line, err=True, nl=not self._redraws
        )


def fetch_if_missing(given: str | None) -> None:
    """Pulls or imports what `--image` names, showing the progress. It is silent if the image is here."""
    if given:
        with _Meter(given) as meter:
            ensure_image(Api(default_client()), image_reference(given), meter.pulled, meter.sent)


@click.group()
def image() -> None:
    """Pull, import and build OCI images.

    \b
      crannog image pull debian:12
      crannog create --image debian:12
    """


@image.command()
@click.argument("references", metavar="REFERENCE...", nargs=-1, required=True)
def pull(references: tuple[str, ...]) -> None:
    """Fetch from a registry, or look a tag up again, and print the name."""
    for reference in references:
        with _Meter(reference) as meter:
            pulled = Image.pull(reference, progress=meter.pulled)
        click.echo(pulled.name)


@image.command("import")
@click.argument("file", type=click.Path(exists=True, allow_dash=True))
@click.argument("given", metavar="[NAME]", required=False)
@click.option("-t", "--name", "--tag", help="The same as NAME: in place of the names that it had.")
def load(file: str, given: str | None, name: str | None) -> None:
    """Read a `docker save` or OCI archive, and print its names. FILE may be -."""
    with _Meter(file) as meter:
        images = Image.load("/dev/stdin" if file == "-" else file, given or name, progress=meter.sent)
    click.echo("\n".join(each.name for each in images))


@image.command()
@click.argument("context", default=".", type=click.Path(exists=True))
@click.option("-t", "--name", "--tag", help="A name such as app:1.")
@click.option(
    "-f", "--file", "dockerfile", type=click.Path(exists=True, dir_okay=False), help="The Dockerfile."
)
@click.option("--build-arg", "build_args", multiple=True, metavar="NAME=VALUE", help="Set an ARG.")
@click.option("--target", metavar="STAGE", help="Stop at this stage.")
@click.option(
    "--builder", type=click.Choice(["buildah", "docker"]), help="Default: the first that is installed."
)
def build(
    context: str,
    name: str | None,
    dockerfile: str | None,
    build_args: tuple[str, ...],
    target: str | None,
    builder: str | None,
) -> None:
    """Build a Dockerfile with buildah or Docker, and print the name.

    CONTEXT is a directory, or a Dockerfile in one. The build runs on this machine, outside any sandbox.
    """
    if any("=" not in item for item in build_args):
        raise click.BadParameter("Write it as NAME=VALUE.", param_hint="--build-arg")
    values = dict(item.split("=", 1) for item in build_args)
    built = Image.build(
        context,
        name,
        dockerfile=dockerfile,
        build_args=values,
        target=target,
        builder=builder,
        show_output=True,
    )
    click.echo(built.name)


@image.command("ls")
@json_option
def show(as_json: bool) -> None:
    """List them."""
    found = [each.info for each in Image.list()]
    if as_json:
        return show_json(found)
    rows = [
        [
            info.name,
            info.id[7:19],
            format_bytes(info.size),
            "yes" if info.in_use else "no",
            format_duration(time.time() - info.created_at.timestamp()),
        ]
        for info in found
    ]
    return show_table(["NAME", "ID", "SIZE", "IN USE", "AGE"], rows)


@image.command("rm")
@click.argument("names", metavar="IMAGE...", nargs=-1, required=True)
@needless_force_option
def remove(names: tuple[str, ...]) -> None:
    """Delete them. Sandboxes and snapshots keep their files."""
    for found in {each.name: each for each in map(Image.get, names)}.values():
        found.delete()


@image.command()
@click.option("-a", "--all", "imported", is_flag=True, help="Also those that were imported or built.")
@force_option
def prune(imported: bool, force: bool) -> None:
    """Delete the pulled images that nothing uses, and print their names."""
    if imported and not force:
        click.confirm("Imported and built images cannot be pulled again. Delete them?", abort=True, err=True)
    for info in Image.prune(imported=imported):
        click.echo(info.name)


@image.command()
@click.argument("registry")
def login(registry: str) -> None:
    """Hand the daemon Docker's credentials for a registry. A pull does so itself, except for a mirror."""
    if not Image.send_credentials(f"{parse_registry(registry)}/any"):
        raise NotFoundError(f"Docker has no credentials for {registry}.", f"Run `docker login {registry}`.")


@image.command()
@click.argument("registry")
def logout(registry: str) -> None:
    """Forget the credentials that the daemon keeps for a registry."""
    Image.forget_credentials(registry)
