"""Text for people. Much of it comes from a sandbox, so none of it may steer the terminal."""

from __future__ import annotations

import json

import click

from crannog.model.errors import CrannogError

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def printable(text: str) -> str:
    return "".join([letter if letter.isprintable() else repr(letter)[1:-1] for letter in text])


def say(message: str) -> None:
    click.echo(f"crannog: {printable(message)}", err=True)


def show_error(error: CrannogError) -> None:
    say(error.message)
    if error.hint:
        click.echo(f"  {printable(error.hint)}", err=True)


def show_json(value: object) -> None:
    import msgspec

    click.echo(json.dumps(msgspec.to_builtins(value), indent=2))


def show_table(headings: list[str], rows: list[list[str]]) -> None:
    table = [headings, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table))
