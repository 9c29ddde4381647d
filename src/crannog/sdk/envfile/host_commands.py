"""Runs a file's lifecycle commands on this machine, with the user's rights. Only after approval."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from crannog.model.errors import CommandError
from crannog.sdk.yaml_file import Node

SHELL = ("/bin/sh", "-c")


class Hook(NamedTuple):
    phase: str
    command: str
    name: str | None
    workdir: str
    timeout: float | None
    node: Node


def failed(node: Node, problem: str, hint: str = "") -> CommandError:
    return CommandError(node.error(problem).message, hint)


def run_hook(hook: Hook, variables: Mapping[str, str]) -> None:
    """Its output goes to standard error, so that standard output holds only Crannog's answer."""
    what = f"the {hook.phase} command"
    if not os.path.isdir(hook.workdir):
        raise failed(hook.node, f"{what} cannot start: there is no directory {hook.workdir}")
    # A session lets its whole tree be killed, but takes the terminal away, so only a timeout gets one.
    with subprocess.Popen(
        [*SHELL, hook.command],
        cwd=hook.workdir,
        env={**os.environ, **variables, "SBX_LIFECYCLE_PHASE": hook.phase},
        stdin=None if os.isatty(0) else subprocess.DEVNULL,  # Piped input is for the sandbox.
        stdout=2,
        start_new_session=bool(hook.timeout),
    ) as process:
        try:
            code = process.wait(hook.timeout or None)
        except subprocess.TimeoutExpired:
            raise failed(hook.node, f"{what} ran past its timeout, and was killed") from None
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    (os.killpg if hook.timeout else os.kill)(process.pid, signal.SIGKILL)
    if code:
        raise failed(hook.node, f"{what} exited with {code}")
