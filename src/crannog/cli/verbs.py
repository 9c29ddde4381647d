"""The verbs, grouped by purpose. Only the one that is asked for is imported."""

from __future__ import annotations

import gc

import click

from crannog.cli.cloud import use_cloud
from crannog.model.version import __version__

# For each purpose, its verbs and the modules that hold them.
_VERBS = {
    "Run things": {
        "run": "running.run",
        "exec": "running.execute",
        "attach": "running.attach",
        "logs": "running.attach",
        "cp": "running.copy",
        "ssh": "running.ssh",
    },
    "Agents": {
        "session": "agents.sessions",
        "agent": "agents.agents",
        "skill": "agents.skills",
        "mcp": "mcp.mcp",
        "pull": "agents.pull",
    }
    | {"e2b": "agents.e2b"},
    "Manage sandboxes": {
        "create": "sandboxes.create",
        "ls": "sandboxes.sandboxes",
        "inspect": "sandboxes.sandboxes",
        "ports": "sandboxes.ports",
        "ui": "sandboxes.ui",
        "rm": "sandboxes.sandboxes",
    },
    "Sleep and expiry": dict.fromkeys(("pause", "stop", "ttl", "prune"), "sandboxes.lifecycle"),
    "Save and branch": dict.fromkeys(("snapshot", "fork", "diff"), "snapshots.snapshots")
    | {"restore": "snapshots.restore"},
    "Network and keys": {
        "policy": "grants.policy",
        "secret": "grants.secrets",
        "environment": "grants.environments",
    },
    "Define sandboxes": {
        "image": "definitions.images",
        "profile": "definitions.profiles",
        "presets": "definitions.profiles",
        "pool": "definitions.pools",
        "env": "definitions.env",
    },
    "Choose where they run": {
        "providers": "providers.providers",
        "isolation": "providers.providers",
        "runner": "providers.runners",
        "move": "providers.move",
    },
    "Work with a server": {
        "login": "server.login",
        "logout": "server.login",
        "share": "server.share",
        "events": "server.events",
    },
    "Run a server": {"serve": "server.serve", "backup": "server.backup", "audit": "server.events"}
    | {"workspace": "server.workspaces"}
    | dict.fromkeys(("team", "member", "key"), "server.people"),
    "This machine": {
        "usage": "machine.usage",
        "config": "machine.config",
        "diagnose": "machine.host",
        "daemon": "machine.host",
        "completion": "machine.completion",
    },
}
_MODULES = {verb: module for verbs in _VERBS.values() for verb, module in verbs.items()}
_WITHOUT_CLOUD = ("login", "logout", "serve", "backup", "completion")


def _on_cloud(_ctx: click.Context, _param: click.Parameter, given: bool) -> None:
    if given:
        use_cloud()


_CLOUD_AFTER_VERB = click.Option(
    ["--cloud"], is_flag=True, hidden=True, is_eager=True, expose_value=False, callback=_on_cloud
)


def _accept_cloud(command: click.Command) -> None:
    if _CLOUD_AFTER_VERB not in command.params:
        command.params.append(_CLOUD_AFTER_VERB)
    for below in getattr(command, "commands", {}).values():
        _accept_cloud(below)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = __import__(f"crannog.cli.{_MODULES[cmd_name]}", fromlist=[cmd_name])
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        command = next(command for command in commands if command.name == cmd_name)
        if cmd_name not in _WITHOUT_CLOUD:
            _accept_cloud(command)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for purpose, verbs in _VERBS.items():
            commands = {verb: self.get_command(ctx, verb) for verb in verbs}
            with formatter.section(purpose):
                formatter.write_dl(
                    [(verb, found.get_short_help_str(70)) for verb, found in commands.items() if found]
                )


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, message="crannog %(version)s")
@click.option("--cloud", is_flag=True, help="Act on the server that you are logged in to.")
@click.pass_context
def cli(ctx: click.Context, cloud: bool) -> None:
    """Disposable Linux machines for AI agents. Try: crannog run -- uname -a"""
    gc.enable()
    if cloud and ctx.invoked_subcommand not in _WITHOUT_CLOUD:
        use_cloud()


def dispatch(own_failure: int | None) -> int:
    try:
        return cli.main(prog_name="crannog", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return own_failure or error.exit_code
    except click.Abort:
        raise KeyboardInterrupt from None
