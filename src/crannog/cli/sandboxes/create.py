"""`crannog create`, and the options that describe a new sandbox."""

from __future__ import annotations

from typing import Any, get_args

import click
import msgspec

from crannog import Sandbox
from crannog.cli.options import combined, env_option, on_timeout_option, secret_option, split_rules
from crannog.model.network import Preset
from crannog.model.sizes import DEFAULT_SIZE, NAMED_SIZES, named_size

_SIZE_PARTS = ("cpus", "memory", "disk", "pids")


def parse_labels(_ctx: click.Context, _param: click.Parameter, items: tuple[str, ...]) -> dict[str, str]:
    for item in items:
        if "=" not in item:
            raise click.BadParameter(f"{item!r} is not KEY=VALUE.")
    return dict(item.split("=", 1) for item in items)


size_options = combined(
    click.option("--size", type=click.Choice(list(NAMED_SIZES)), help=f"Default: {DEFAULT_SIZE}."),
    click.option("--cpus", type=float, help="In place of the size's."),
    click.option("--memory", metavar="AMOUNT", help="In place of the size's, such as 512M."),
    click.option("--disk", metavar="AMOUNT", help="Default: 10G."),
    click.option("--pids", type=int, help="The most processes and threads."),
)
grant_options = combined(
    env_option,
    click.option("--environment", metavar="NAME", help="A named set of variables and secrets."),
    secret_option,
    click.option("--network", type=click.Choice(get_args(Preset)), help="Default: the workspace's."),
    click.option(
        "--allow-network", "allow", multiple=True, metavar="RULE", help="Also allow a host or range."
    ),
    click.option("--deny-network", "deny", multiple=True, metavar="RULE", help="Refuse a host or range."),
)
tool_options = combined(
    click.option("--skill", "skills", multiple=True, metavar="NAME", help="Default: all that were added."),
    click.option("--mcp", multiple=True, metavar="NAME", help="Give it this MCP server, and its secrets."),
)
term_options = combined(
    click.option("--ttl", metavar="DURATION", help="Time to live. Default: none."),
    on_timeout_option,
    click.option("--idle-timeout", metavar="DURATION", help="Pause after this long unused; 0 is never."),
)
provider_option = click.option(
    "--sandbox-provider", "provider", metavar="NAME", help="Where it runs. Default: auto."
)
source_options = combined(
    provider_option,
    click.option(
        "--runner-label",
        "runner_labels",
        multiple=True,
        metavar="KEY=VALUE",
        callback=parse_labels,
        help="Only on a runner with this label.",
    ),
    click.option(
        "--image", help="A registry reference, an archive or a directory. Default: the host's /usr."
    ),
    click.option("--snapshot", help="Start with this snapshot's files, and its processes if it has any."),
    click.option("--files-only", is_flag=True, default=None, help="Leave out the snapshot's processes."),
    click.option("--profile", "--preset", help="A named definition."),
    size_options,
    click.option(
        "--mount", "mounts", multiple=True, metavar="DIR[:TARGET][:ro]", help="Share a host directory."
    ),
)
work_options = combined(
    grant_options,
    tool_options,
    click.option(
        "--label", "used_by", multiple=True, metavar="KEY=VALUE", callback=parse_labels, help="To filter by."
    ),
)
sandbox_options = combined(
    click.option("--name", help="A name to find it by."),
    source_options,
    work_options,
    term_options,
    click.option("--key", help="The piece of work: the same key gives the same sandbox."),
    click.option("--wait", metavar="DURATION", help="How long to queue while the host is short of room."),
)


def create_arguments(paths: tuple[str, ...], options: dict[str, Any]) -> dict[str, Any]:
    """The keywords for `Sandbox.create`, without those that the user left out.

    A missing image is fetched here, where its progress can be shown.
    """
    given = {name: value for name, value in options.items() if value not in (None, (), {})}
    if parts := {name: given.pop(name) for name in _SIZE_PARTS if name in given}:
        given["size"] = msgspec.structs.replace(named_size(given.get("size", DEFAULT_SIZE)), **parts)
    given |= {name: split_rules(given[name]) for name in ("allow", "deny") if name in given}
    if "image" in given:
        from crannog.cli.definitions.images import fetch_if_missing

        fetch_if_missing(given["image"])
    if paths:
        given["mounts"] = (*paths, *given.get("mounts", ()))
    return given


@click.command()
@click.argument("paths", metavar="[PATH[:ro]]...", nargs=-1, type=click.Path(readable=False))
@sandbox_options
def create(paths: tuple[str, ...], **options: Any) -> None:
    """Create a sandbox and print its id.

    The first PATH is shared as /workspace, and any others at their own paths.
    """
    click.echo(Sandbox.create(**create_arguments(paths, options)).id)
