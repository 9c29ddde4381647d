"""`crannog profile` and `presets`: named definitions of sandboxes."""

from __future__ import annotations

import os
import shlex
import sys
import tempfile
from typing import Any

import click

from crannog import Profile, ProfileInfo, ProfileSpec, Size
from crannog.cli.definitions.profile_options import profile_options, read_profile, with_options, without
from crannog.cli.display import json_option, show_json, show_table
from crannog.cli.messages import say
from crannog.cli.removal import for_each, needless_force_option
from crannog.model.sizes import DEFAULT_SIZE, limits_of
from crannog.model.units import format_bytes
from crannog.sdk.yaml_types import to_yaml


@click.group()
def profile() -> None:
    """Keep named definitions of sandboxes.

    \b
      crannog profile create web --setup 'pip install flask' --floor 2
      crannog run --profile web -- flask --version
    """


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, (), {})}


@profile.command()
@click.argument("name")
@profile_options
def create(name: str, file: str | None, **options: Any) -> None:
    """Make one, and print its name.

    Options go on top of the file.
    """
    spec = with_options(ProfileSpec() if file is None else read_profile(file), _given(options))
    click.echo(Profile.save(name, spec, version=-1).name)


@profile.command()
@click.argument("name")
@profile_options
@click.option(
    "--unset", multiple=True, metavar="FIELD[.PART]", help="Such as ttl, env.DEBUG or services.web."
)
def edit(name: str, file: str | None, unset: tuple[str, ...], **options: Any) -> None:
    """Make the next version of one. With no options, in $EDITOR.

    A file replaces the whole profile. Variables, secrets, rules and services are added to those that
    it has; any other option, --setup too, replaces what was there.
    """
    earlier = Profile.get(name)
    if (given := _given(options)) or unset or file is not None:
        spec = with_options(without(earlier.spec if file is None else read_profile(file), unset), given)
        saved = Profile.save(name, spec, version=earlier.version)
    else:
        saved = _edit_by_hand(earlier)
    say(f"{name} is {'still' if saved.version == earlier.version else 'now'} at version {saved.version}")


def _edit_by_hand(earlier: ProfileInfo) -> ProfileInfo:
    if not (sys.stdin.isatty() or os.environ.get("VISUAL") or os.environ.get("EDITOR")):
        raise click.UsageError("There is no terminal for an editor. Give options, or -f FILE.")
    fields = f"# Fields: {', '.join(ProfileSpec.__struct_fields__)}\n"
    with tempfile.NamedTemporaryFile(prefix=f"{earlier.name}-", suffix=".yaml", delete=False) as draft:
        draft.write((fields + _described(earlier)).encode())
    try:
        click.edit(filename=draft.name)
        saved = Profile.save(earlier.name, read_profile(draft.name), version=earlier.version)
    except BaseException:
        again = shlex.join(["crannog", "profile", "edit", earlier.name, "-f", draft.name])
        say(f"nothing was saved, and your text is kept; to replace the profile with it: {again}")
        raise
    os.unlink(draft.name)
    return saved


def _described(info: ProfileInfo) -> str:
    # Lines cannot be added to a bare `{}`.
    text = "image: host\n" if info.spec == ProfileSpec() else to_yaml(info.spec)
    return f"# The profile {info.name}, version {info.version}\n{text}"


@profile.command()
@click.argument("name")
@json_option
def show(name: str, as_json: bool) -> None:
    """Print one as YAML, which -f takes back."""
    info = Profile.get(name)
    return show_json(info) if as_json else click.echo(_described(info), nl=False)


@click.command()
@json_option
def presets(as_json: bool) -> None:
    """List profiles, and mark the default."""
    found = Profile.list()
    if as_json:
        return show_json(found)
    return show_table(
        ["NAME", "VERSION", "IMAGE", "SIZE", "POOL", "DESCRIPTION"], [_row(each) for each in found]
    )


profile.add_command(presets, "ls")


def _row(info: ProfileInfo) -> list[str]:
    spec, size = info.spec, info.spec.size or DEFAULT_SIZE
    if isinstance(size, Size):
        size = f"{size.cpus:g} CPU, {format_bytes(limits_of(size).memory)}"
    return [
        info.name + " (default)" * info.is_default,
        str(info.version or "built in"),
        spec.image,
        size,
        f"{spec.pool.floor}-{spec.pool.most}" if spec.pool.most else "-",
        spec.description or "",
    ]


@profile.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@needless_force_option
def rm(names: tuple[str, ...]) -> int:
    """Delete them, with their pools. A built-in one returns to how it came."""
    return for_each(names, Profile.delete)
