"""The `crannog` command: finds the verb, imports only that, and turns errors into exit codes."""

from __future__ import annotations

import gc
import os
import sys

gc.disable()  # Collections during imports are a tenth of a short command's time.

import click  # noqa: E402

from crannog.model.errors import CrannogError  # noqa: E402
from crannog.model.version import __version__  # noqa: E402

OWN_FAILURE = 125

# For each purpose, its verbs and the modules that hold them.
_VERBS = {
    "Run things": {"run": "run", "exec": "execute", "attach": "attach", "logs": "attach", "cp": "copy"},
    "Manage sandboxes": {
        "create": "create",
        "ls": "sandboxes",
        "inspect": "sandboxes",
        "ports": "ports",
        "rm": "sandboxes",
    },
    "Sleep and expiry": dict.fromkeys(("pause", "stop", "ttl", "prune"), "lifecycle"),
    "Save and branch": dict.fromkeys(("snapshot", "fork", "diff"), "snapshots"),
    "This machine": {
        "usage": "usage",
        "config": "config",
        "diagnose": "host",
        "daemon": "host",
        "completion": "completion",
    },
}
_MODULES = {verb: module for verbs in _VERBS.values() for verb, module in verbs.items()}
# Their exit code is the command's, so Crannog's own failure needs one apart.
_PASS_EXIT_CODES = ("run", "exec", "attach")


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = __import__(f"crannog.cli.{_MODULES[cmd_name]}", fromlist=[cmd_name])
        gc.enable()
        commands = (value for value in vars(module).values() if isinstance(value, click.Command))
        return next(command for command in commands if command.name == cmd_name)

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
def cli() -> None:
    """Disposable Linux machines for AI agents. Try: crannog run -- uname -a"""
    from crannog.cli.display import say
    from crannog.sdk.client import default_client, restart_notice

    default_client().on_restart = lambda sandbox: say(restart_notice(sandbox))


def main() -> None:
    passes_codes = len(sys.argv) > 1 and sys.argv[1] in _PASS_EXIT_CODES
    try:
        code = cli.main(prog_name="crannog", standalone_mode=False) or 0
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        code = OWN_FAILURE if passes_codes else error.exit_code
    except CrannogError as error:
        from crannog.cli.display import show_error

        show_error(error)
        code = OWN_FAILURE if passes_codes else 1
    except click.Abort:
        code = 130
    except BrokenPipeError:
        code = 141
    sys.stderr.flush()
    os._exit(code)  # Nothing is left to clean up, and the interpreter takes milliseconds to find that out.
