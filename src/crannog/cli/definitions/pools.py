"""`crannog pool`: sandboxes that are ready before they are asked for."""

from __future__ import annotations

from typing import Any

import click
import msgspec

from crannog import Pool, PoolConfig, PoolInfo, Profile
from crannog.cli.display import json_option, show_json, show_table
from crannog.cli.messages import say
from crannog.cli.options import combined
from crannog.cli.removal import for_each, needless_force_option
from crannog.model.profiles import MAX_POOL
from crannog.model.units import parse_duration

_COUNT = click.IntRange(0, MAX_POOL)

pool_options = combined(
    click.option("--floor", type=_COUNT, metavar="N", help="How many to keep ready."),
    click.option("--ceiling", type=_COUNT, metavar="N", help="The most under demand. Default: the floor."),
    click.option(
        "--on-empty", type=click.Choice(["create", "fail"]), help="When none is ready. Default: create."
    ),
    click.option("--max-age", metavar="DURATION", help="Replace older ones; 0 is never. Default: 1h."),
    click.option("--shrink-after", metavar="DURATION", help="Quiet before it shrinks. Default: 1m."),
)


def pool_with(earlier: PoolConfig, options: dict[str, Any]) -> PoolConfig:
    given = {name: options[name] for name in PoolConfig.__struct_fields__ if options.get(name) is not None}
    given |= {name: parse_duration(given[name]) for name in ("max_age", "shrink_after") if name in given}
    return msgspec.structs.replace(earlier, **given)


@click.group()
def pool() -> None:
    """Keep sandboxes of a profile ready.

    \b
      crannog pool set default --floor 4 --ceiling 16
      crannog pool ls
    """


@pool.command("set")
@click.argument("profile")
@pool_options
@click.option("--wait", is_flag=True, help="Return once it has its floor.")
def change(profile: str, wait: bool, **options: Any) -> None:
    """Change a profile's pool. What is not given is kept.

    --floor 0 --ceiling 0 turns it off.
    """
    if not wait and all(value is None for value in options.values()):
        raise click.UsageError("Say what to change, such as --floor 4.")
    earlier = Profile.get(profile)
    spec = msgspec.structs.replace(earlier.spec, pool=pool_with(earlier.spec.pool, options))
    Profile.save(profile, spec, version=earlier.version)
    if wait and spec.pool.floor:
        Pool.warm_up(profile)


@pool.command()
@json_option
def ls(as_json: bool) -> None:
    """List pools, with their hit rates and how long a create takes."""
    found = Pool.list()
    if as_json:
        return show_json(found)
    headings = [
        "PROFILE",
        "READY",
        "STARTING",
        "FLOOR",
        "CEILING",
        "HITS",
        "MISSES",
        "HIT RATE",
        "P50",
        "P95",
    ]
    show_table(headings, [_row(each) for each in found])
    for each in found:
        if each.failure:
            say(f"{each.profile} cannot fill: {each.failure}")
    return None


def _row(info: PoolInfo) -> list[str]:
    return [
        info.profile,
        *map(str, (info.ready, info.starting, info.floor, info.ceiling, info.hits, info.misses)),
        "-" if info.hit_rate is None else f"{info.hit_rate:.0%}",
        *("-" if each is None else f"{each * 1000:.1f} ms" for each in (info.latency_p50, info.latency_p95)),
    ]


@pool.command()
@click.argument("profiles", metavar="PROFILE...", nargs=-1, required=True)
@needless_force_option
def clear(profiles: tuple[str, ...]) -> int:
    """Replace the ready sandboxes, with the image looked up and the setup run anew."""
    return for_each(profiles, Pool.clear)
