"""`crannog env`: a sandbox that a file in the project describes."""

from __future__ import annotations

import os
from typing import Any

import click

from crannog import Sandbox
from crannog.cli.definitions.env_plan import OUTDATED, described, seek_approval, show_setup_output, summary
from crannog.cli.display import json_option, show_json
from crannog.cli.messages import say
from crannog.cli.options import combined, command_options, env_option
from crannog.cli.removal import confirm, force_option
from crannog.cli.running.agent_start import at_work, prepare
from crannog.cli.running.attach import join
from crannog.cli.running.console import run_command
from crannog.cli.running.execute import SHELL, CommandLine, execute
from crannog.sdk.client import default_client
from crannog.sdk.command import command_spec
from crannog.sdk.dotenv_file import read_dotenv
from crannog.sdk.envfile.arguments import read_arguments
from crannog.sdk.envfile.definition import json_schema
from crannog.sdk.envfile.deployment import Deployment
from crannog.sdk.envfile.project import Project
from crannog.sdk.sync import ports
from crannog.sdk.sync.api import api_of

_paths_argument = click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(readable=False))
_file_options = combined(
    click.option(
        "--env-arg", multiple=True, metavar="NAME=VALUE", help="A value for one of the file's args."
    ),
    click.option("--env-args-file", multiple=True, type=click.Path(), help="Lines of NAME=VALUE."),
    click.option("--name", help="The sandbox's name, in place of the file's."),
)
_skip_option = click.option("--skip-host-commands", is_flag=True, help="Run no lifecycle command.")
_apply_options = combined(
    _file_options,
    click.option(
        "-y", "--auto-approve", "-f", "--force", "yes", is_flag=True, help="Approve the plan, this once."
    ),
    click.option("--remember-host-commands", is_flag=True, help="Keep my answer until the plan changes."),
    _skip_option,
)


class _RunLine(CommandLine):
    def options_anywhere(self, args: list[str]) -> bool:
        return True


@click.group()
def env() -> None:
    """Make and use the sandbox that an sbxenv.yaml describes.

    Each PATH is such a file, or a directory with sbxenv.yaml or .sbxenv.yaml; the default is this
    directory. Later files go on top of earlier ones. What reaches outside the sandbox needs approval.

    \b
      crannog env plan
      crannog env run
      crannog env exec -- make test
    """


def _deployment(paths: tuple[str, ...], options: dict[str, Any]) -> Deployment:
    if not all("=" in item for item in options["env_arg"]):
        raise click.BadParameter("it is not NAME=VALUE.", param_hint="--env-arg")
    given = read_arguments(options["env_args_file"]) | dict(item.split("=", 1) for item in options["env_arg"])
    return Deployment(Project(paths, given, options["name"]))


def _apply(deployment: Deployment, options: dict[str, Any]) -> Sandbox:
    is_new = deployment.finished() is None
    wanted = deployment.plan(skip_host_commands=options["skip_host_commands"])
    seek_approval(
        deployment, wanted, is_new=is_new, yes=options["yes"], remember=options["remember_host_commands"]
    )
    sandbox = deployment.apply(wanted, show_setup_output, approved=True)
    published = ports.select(api_of(None), sandbox.id)
    for port in published:
        say(f"port {port.port} is at {port.url}")
    for number, host_port in deployment.project.ports.items() if default_client().url else ():
        if host_port or number not in [port.port for port in published]:
            forward = f"crannog ports {sandbox.name} --publish {host_port or number}:{number}"
            say(f"to have port {number} here: `{forward}`")
    return sandbox


def _split(words: tuple[str, ...], after_dashes: int) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return words[: len(words) - after_dashes], words[len(words) - after_dashes :]


@env.command()
@_paths_argument
@_file_options
@_skip_option
@json_option
def plan(paths: tuple[str, ...], skip_host_commands: bool, as_json: bool, **options: Any) -> None:
    """Show what `create` would do, and do none of it."""
    deployment = _deployment(paths, options)
    wanted, sandbox = deployment.plan(skip_host_commands=skip_host_commands), deployment.find()
    needs_approval, is_outdated = (
        deployment.needs_approval(wanted),
        bool(sandbox and deployment.is_outdated(wanted)),
    )
    if as_json:
        facts = {"sandbox": sandbox and sandbox.id, "outdated": is_outdated, "needs_approval": needs_approval}
        return show_json({"name": deployment.project.name, **facts, "items": wanted.items})
    click.echo(described(wanted.items))
    if sandbox:
        say(OUTDATED if is_outdated else f"the sandbox {sandbox.name} exists")
    if wanted.risks:
        state = "need approval" if needs_approval else "are approved"
        say(f"the lines marked ! {state}: {summary(wanted)}")
    return None


@env.command()
@_paths_argument
@_apply_options
def create(paths: tuple[str, ...], **options: Any) -> None:
    """Make the sandbox, unless it exists, and print its id."""
    click.echo(_apply(_deployment(paths, options), options).id)


@env.command(cls=_RunLine)
@click.argument("words", metavar="[PATH]... [-- ARGS]", nargs=-1, type=click.Path(readable=False))
@click.option("-d", "--detach", "--detached", is_flag=True, help="Start nothing in it, and print its id.")
@_apply_options
@click.pass_context
def run(ctx: click.Context, /, words: tuple[str, ...], detach: bool, **options: Any) -> int | None:
    """Make the sandbox, unless it exists, and start its agent or shell.

    ARGS take the place of the file's cmd.
    """
    paths, arguments = _split(words, ctx.meta["after_dashes"] or 0)
    if detach and arguments:
        raise click.UsageError("With --detach nothing is started, so there are no ARGS.")
    deployment = _deployment(paths, options)
    sandbox, definition = _apply(deployment, options), deployment.project.definition
    if detach:
        click.echo(Sandbox.wake(sandbox.id).id)
        return 0
    command, variables = deployment.project.launch(arguments), definition.env
    has_terminal = os.isatty(0) and os.isatty(1)
    if sandbox.last_seen.agent and definition.entrypoint is None:
        arguments = arguments or definition.cmd
        if has_terminal and (process := at_work(sandbox, arguments)):
            return join(sandbox, process)
        launch = prepare(sandbox, arguments, deployment.project.workspace or deployment.project.directory)
        command, variables = tuple(launch.command), launch.env | variables
    elif not command or command[0].startswith("-"):
        command = (*SHELL, *command)
    spec = command_spec(command, None, variables, None, None)
    return run_command(sandbox.name, spec, stdin=True, tty=has_terminal)


@env.command("exec", cls=CommandLine)
@click.argument("words", metavar="[[PATH]... --] [COMMAND]", nargs=-1, type=click.UNPROCESSED)
@click.option("-i", "--interactive", is_flag=True, help="Pass on standard input.")
@click.option("-t", "--tty", is_flag=True, help="Give it a terminal. Ctrl+\\ detaches.")
@click.option("-d", "--detach", is_flag=True, help="Leave it running, and print its id.")
@env_option
@click.option("--env-file", multiple=True, type=click.Path(), help="Set the variables of a .env file.")
@command_options
@_file_options
@click.pass_context
def execute_in(
    ctx: click.Context, /, words: tuple[str, ...], env_file: tuple[str, ...], **options: Any
) -> Any:
    """Run a command in the sandbox, or a shell. No host command runs."""
    after_dashes = ctx.meta["after_dashes"]
    paths, command = _split(words, len(words) if after_dashes is None else after_dashes)
    sandbox = _deployment(paths, options).usable()
    options["env"] = {
        name: value for file in env_file for name, value in read_dotenv(file).items()
    } | options["env"]
    shared = {param.name: options[param.name] for param in execute.params if param.name in options}
    return ctx.invoke(execute, sandbox=sandbox.name, command=command, **shared)


@env.command()
@_paths_argument
@_file_options
@force_option
@click.option("-y", "--auto-approve", "yes", is_flag=True, help="As --force, even if preRemove has changed.")
@_skip_option
def rm(paths: tuple[str, ...], force: bool, yes: bool, skip_host_commands: bool, **options: Any) -> None:
    """Delete the sandbox, with its files and secrets."""
    deployment = _deployment(paths, options)
    if not (sandbox := deployment.find()):
        return say(f"there is no sandbox {deployment.project.name} to remove")
    hooks = [] if skip_host_commands else deployment.teardown()
    if hooks and force and not yes and not deployment.is_teardown_approved(sandbox):
        say("preRemove is skipped: it is not as it was approved when the sandbox was made")
        hooks = []
    doomed = deployment.removal(sandbox)
    click.echo(described(doomed + hooks), err=True)
    if not (force or yes):
        confirm(
            f"{'Run the lines marked ! on this machine, and delete' if hooks else 'Delete'} {sandbox.name}?"
        )
    return deployment.remove(sandbox, doomed, bool(hooks), say)


@env.command()
def schema() -> None:
    """Print the JSON Schema of the file, for editors."""
    show_json(json_schema())
