"""The guest's start where it is a program of its own, in a container or a machine that another has made."""

from __future__ import annotations

import os
import signal

from crannog.guest import linux
from crannog.guest.children import Children
from crannog.guest.commands import Commands
from crannog.guest.confinement import Confinement
from crannog.guest.jobs import JOBS
from crannog.guest.loop import Loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crannog.model.wire import Json


def settle(
    loop: Loop, plan: Json, confinement: Confinement, output: int, kind: type[Children] = Children
) -> tuple[Commands, Children]:
    """Makes this process fit to be the guest, and returns what `Guest` needs."""
    linux.syscall("prctl", linux.PR_SET_NAME, b"crannog-guest")
    linux.syscall("prctl", linux.PR_SET_DUMPABLE, 0)
    # PID 1 gets no signal from its own namespace for which it has no handler.
    for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
        linux.set_signal_handler(number, linux.SIG_DFL)
    os.umask(0o022)
    os.chdir("/")
    children = kind(loop, confinement, JOBS, plan["user"], plan["workdir"])
    return Commands(loop, confinement, children, plan["env"], output, plan["disk"]), children
