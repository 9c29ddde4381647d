"""Listings, as tables or JSON."""

from __future__ import annotations

import json

import click

from crannog.cli.messages import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
# For a verb that prints JSON in any case.
needless_json_option = click.option("--json", is_flag=True, hidden=True, expose_value=False)


def show_json(value: object, **more: object) -> None:
    import msgspec

    plain = msgspec.to_builtins(value)
    click.echo(json.dumps(plain | more if more else plain, indent=2))


def show_table(headings: list[str], rows: list[list[str]]) -> None:
    table = [headings, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table))
