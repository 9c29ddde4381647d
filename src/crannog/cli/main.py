"""The `crannog` command: runs the verb, and turns errors into exit codes."""

from __future__ import annotations

import gc
import os
import sys

from crannog.cli.messages import printable, say, say_in_passing, show_error
from crannog.model.errors import CrannogError, from_os_error
from crannog.sdk.client import Client, loss_notice, restart_notice

OWN_FAILURE = 125

# Their exit code is the command's, so Crannog's own failure needs one apart.
_PASS_EXIT_CODES = (
    ["run"],
    ["exec"],
    ["attach"],
    ["env", "run"],
    ["env", "exec"],
    ["session", "send"],
    ["session", "task"],
    ["agent", "run"],
    ["skill", "run"],
)


def _run(words: list[str], is_cloud: bool, own_failure: int | None) -> int:
    Client.on_restart = staticmethod(lambda sandbox: say(restart_notice(sandbox)))
    Client.on_loss = staticmethod(lambda sandbox, reason: say(printable(loss_notice(sandbox, reason))))
    Client.on_outage = staticmethod(say_in_passing)
    match words:
        # Scripts run this form in loops, and importing the parser would take as long as all the rest.
        case ["exec", sandbox, "--", *command] if command and not sandbox.startswith("-"):
            from crannog.cli.running.console import run_command
            from crannog.cli.session_names import in_sandbox_or_session

            if is_cloud:
                from crannog.cli.cloud import use_cloud

                use_cloud()
            gc.enable()
            spec = {"command": command}
            return (
                in_sandbox_or_session(sandbox, lambda it: run_command(it, spec, stdin=False, tty=False)) or 0
            )
    from crannog.cli.verbs import dispatch

    return dispatch(own_failure)


def main() -> None:
    gc.disable()  # Collections during imports are a tenth of a short command's time.
    is_cloud = sys.argv[1:2] == ["--cloud"]
    words = sys.argv[1 + is_cloud :]
    own_failure = OWN_FAILURE if any(words[: len(verb)] == verb for verb in _PASS_EXIT_CODES) else None
    try:
        code = _run(words, is_cloud, own_failure)
        sys.stdout.flush()
    except CrannogError as error:
        show_error(error)
        code = own_failure or 1
    except KeyboardInterrupt:
        code = 130
    except BrokenPipeError:
        code = 141
    except OSError as error:
        show_error(from_os_error(error))
        code = own_failure or 1
    sys.stderr.flush()
    os._exit(code)  # Nothing is left to clean up, and the interpreter takes milliseconds to find that out.
