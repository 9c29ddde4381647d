"""Starting a sandbox's agent, or finding it at work."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

from crannog import Process, Sandbox
from crannog.cli.messages import say
from crannog.model import codec
from crannog.model.agents import AgentLaunch, LaunchRequest
from crannog.sdk.client import default_client
from crannog.sdk.command import LocalPath
from crannog.sdk.git_identity import git_identity
from crannog.sdk.paths import sandbox_path
from crannog.sdk.sync.api import Api

_NOTICE_SECONDS = 2


@contextlib.contextmanager
def explaining_delay(reason: str) -> Iterator[None]:
    timer = threading.Timer(_NOTICE_SECONDS, say, [reason])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def at_work(sandbox: Sandbox, arguments: tuple[str, ...]) -> Process | None:
    """The newest that runs in a terminal, and was given those arguments if there are any."""
    if sandbox.last_seen.has_only_files:
        return None
    for process in reversed(sandbox.processes()):
        seen, command = process.last_seen, tuple(process.command)
        is_agent = command[:2] == ("sh", "-c") and command[3:4] == (sandbox.last_seen.agent,)
        has_arguments = command[len(command) - len(arguments) :] == arguments
        if is_agent and has_arguments and seen.terminal and seen.exit_code is None:
            return process
    return None


def prepare(sandbox: Sandbox, arguments: tuple[str, ...], project: LocalPath) -> AgentLaunch:
    """Its restore points are saved by the time that this returns."""
    shares = any(not mount.read_only for mount in sandbox.last_seen.mounts)
    with explaining_delay("saving a restore point") if shares else contextlib.nullcontext():
        reply = Api(default_client()).call(
            "POST", f"{sandbox_path(sandbox.id)}/agent", codec.encode(LaunchRequest(arguments))
        )
    launch = codec.convert(reply, AgentLaunch)
    return AgentLaunch(launch.command, git_identity(project) | launch.env)
