"""`crannog usage`."""

from __future__ import annotations

import click

from crannog.cli.display import json_option, show_json, show_table
from crannog.cli.options import complete_sandbox
from crannog.model import codec
from crannog.model.units import format_bytes
from crannog.model.usage import SandboxUsage, SizeUsage, UsageReport
from crannog.sdk.client import default_client
from crannog.sdk.paths import with_query
from crannog.sdk.sync.api import Api


@click.command()
@click.argument("sandbox", required=False, shell_complete=complete_sandbox)
@json_option
def usage(sandbox: str | None, as_json: bool) -> None:
    """Show running time, cost, and live CPU, memory and disk.

    Time stops while a sandbox is paused. `crannog config set prices` turns on costs.
    """
    reply = Api(default_client()).call("GET", with_query("/v1/usage", sandbox=sandbox))
    report = codec.convert(reply, UsageReport)
    if as_json:
        return show_json(report)
    priced = any(size.cost is not None for size in report.sizes)
    headings = ["RUNNING", "COST"][: 1 + priced]

    def metered(item: SandboxUsage | SizeUsage) -> list[str]:
        return [f"{item.running_seconds:,.1f} s", "-" if item.cost is None else f"{item.cost:,.4f}"][
            : 1 + priced
        ]

    def live(item: SandboxUsage) -> list[str]:
        return [
            f"{item.live.cpu_percent:.0f}%",
            *map(format_bytes, (item.live.memory_bytes, item.live.disk_bytes)),
        ]

    rows = [[item.name, item.size, *live(item), *metered(item)] for item in report.sandboxes]
    show_table(["NAME", "SIZE", "CPU", "MEMORY", "DISK", *headings], rows)
    if not sandbox:
        click.echo()
        show_table(
            ["SIZE", "SANDBOXES SO FAR", *headings],
            [[item.size, str(item.sandboxes), *metered(item)] for item in report.sizes],
        )
    return None
