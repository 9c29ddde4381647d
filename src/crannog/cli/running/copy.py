"""`crannog cp`."""

from __future__ import annotations

import contextlib
import os
import posixpath
import re
import sys
import time
from collections.abc import Iterator
from typing import Any

import click

from crannog import PathNotFoundError, Sandbox
from crannog.model.units import format_bytes
from crannog.sdk.sync.files import Files, Progress

_QUIET_SECONDS = 0.5
_LOG_SECONDS = 5


@click.command()
@click.argument("source", type=click.Path(readable=False))
@click.argument("target", type=click.Path(readable=False))
@click.option("-u", "--user", help="Use this user's rights in the sandbox.")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
@click.option("-r", "-a", "--recursive", is_flag=True, hidden=True, expose_value=False)
def cp(source: str, target: str, user: str | None, quiet: bool) -> None:
    """Copy a file or directory into or out of a sandbox.

    One side is SANDBOX:PATH. As with `cp -r`, the source goes into a target directory that exists,
    and DIR/. stands for what is in DIR.

    \b
      crannog cp ./src web:
      crannog cp web:dist/. ./public
    """
    sides = [re.fullmatch(r"([A-Za-z0-9][\w.-]*):(.*)", side, re.DOTALL) for side in (source, target)]
    remote = sides[0] or sides[1]
    if not remote or all(sides):
        raise click.UsageError(
            "Exactly one side must be SANDBOX:PATH. Write a local name with a colon as ./NAME."
        )
    files, path = Sandbox.get(remote[1]).files, remote[2] or "."
    files = files.as_user(user) if user else files
    with contextlib.nullcontext() if quiet else _progress() as progress:
        if sides[0]:
            files.download(
                path, _inside(target, path) if os.path.isdir(target) else target, progress=progress
            )
        else:
            files.upload(
                source, _inside(path, source) if _is_directory(files, path) else path, progress=progress
            )


def _inside(directory: str, source: str) -> str:
    name = posixpath.basename(source.rstrip("/"))
    return directory if name in ("", ".", "..") else posixpath.join(directory, name)


def _is_directory(files: Files, path: str) -> bool:
    try:
        found = files.stat(path)
        return (files.stat(f"{path}/") if found.type == "symlink" else found).type == "directory"
    except PathNotFoundError:
        return False


@contextlib.contextmanager
def _progress() -> Iterator[Progress]:
    """Nothing for a quick copy; then a bar on a terminal, or now and then a line in a log."""
    on_terminal = sys.stderr.isatty()
    due = time.monotonic() + (_QUIET_SECONDS if on_terminal else _LOG_SECONDS)
    with contextlib.ExitStack() as stack:
        bars: list[Any] = []

        def report(done: int, total: int) -> None:
            nonlocal due
            if time.monotonic() < due:
                return
            due = time.monotonic() + (0.1 if on_terminal else _LOG_SECONDS)
            if not on_terminal:
                click.echo(f"Copied {format_bytes(done)} of {format_bytes(total)}", err=True)
                return
            if not bars:
                from rich import console, progress

                columns = progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn()
                bars.append(
                    stack.enter_context(
                        progress.Progress(*columns, console=console.Console(stderr=True), transient=True)
                    )
                )
                bars[0].add_task("", total=total)
            bars[0].update(bars[0].task_ids[0], completed=done)

        yield report
