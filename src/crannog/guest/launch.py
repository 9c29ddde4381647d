"""Starts a command: its streams, user, variables and program."""

from __future__ import annotations

import errno
import fcntl
import os
import struct
import termios

from crannog.guest.accounts import Account
from crannog.guest.children import Children
from crannog.guest.confinement import Confinement
from crannog.guest.login_path import keep_path
from crannog.guest.worker import resolve
from crannog.model import wire
from crannog.model.errors import CommandError, PathNotFoundError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

_SHELLS = ("/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash", "/bin/sh")
_TIOCSPTLCK = 0x40045431
_TIOCGPTN = 0x80045430
_IUTF8 = 0x4000


class Launched:
    """A started command, and the guest's ends of its streams. `stdin` is -1 if it has none."""

    def __init__(self, pid: int, argv: list[str], stdin: int, outputs: dict[int, int]) -> None:
        self.pid, self.argv, self.stdin, self.outputs = pid, argv, stdin, outputs


def launch(request: wire.Json, base_env: dict[str, str], children: Children, tag: int) -> Launched:
    account = children.account(request.get("user"))
    cwd = resolve(request["cwd"], account.home, children.workdir) if request.get("cwd") else children.workdir
    if request.get("cwd") and not os.path.isdir(cwd):
        raise PathNotFoundError(f"The working directory {cwd} does not exist.")
    command, terminal = request["command"], request.get("terminal")
    argv = [default_shell(), "-c", command] if isinstance(command, str) else command
    env = _environment(account, base_env, bool(terminal)) | request.get("env", {})
    ours: list[int] = []
    theirs: list[int] = []
    try:
        if terminal:
            stdin, outputs = _open_terminal(terminal, account, ours, theirs)
        else:
            stdin, outputs = _open_pipes(
                request.get("stdin", False), account, children.confinement, ours, theirs
            )
        pid = children.run(account, "command", (argv, env, cwd, tag, "keeps_path" in request), theirs)
    except BaseException:
        theirs += ours
        raise
    finally:
        for descriptor in theirs:
            os.close(descriptor)
    for descriptor in ours:
        os.set_blocking(descriptor, False)
    return Launched(pid, argv, stdin, outputs)


def resize(master: int, size: wire.Json) -> None:
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", size["rows"], size["cols"], 0, 0))


def default_shell() -> str:
    for path in _SHELLS:
        if os.access(path, os.X_OK):
            return path
    raise CommandError("The image has no shell to run a command line with.", "Give the command as a list.")


def _environment(account: Account, base_env: dict[str, str], terminal: bool) -> dict[str, str]:
    env = {"HOME": account.home, "USER": account.name, "LOGNAME": account.name, "SHELL": account.shell}
    if terminal:
        env["TERM"] = "xterm-256color"
    return env | base_env


def _open_pipes(
    with_input: bool, account: Account, confinement: Confinement, ours: list[int], theirs: list[int]
) -> tuple[int, dict[int, int]]:
    if not with_input:
        theirs.append(os.open("/dev/null", os.O_RDONLY))
    for is_input in (True, False, False)[not with_input :]:
        reading, writing = confinement.pipe_of(account.uid)  # Or the command could not open /dev/stdout.
        ours.append(writing if is_input else reading)
        theirs.append(reading if is_input else writing)
    return ours[0] if with_input else -1, {ours[-2]: wire.DATA, ours[-1]: wire.STDERR}


def _open_terminal(
    size: wire.Json, account: Account, ours: list[int], theirs: list[int]
) -> tuple[int, dict[int, int]]:
    try:
        master = os.open("/dev/pts/ptmx", os.O_RDWR | os.O_NOCTTY)
    except OSError as error:
        raise CommandError(f"The sandbox cannot open another terminal: {error.strerror}.") from None
    ours.append(master)
    fcntl.ioctl(master, _TIOCSPTLCK, struct.pack("i", 0))
    (number,) = struct.unpack("I", fcntl.ioctl(master, _TIOCGPTN, bytes(4)))  # gVisor has no TIOCGPTPEER.
    theirs.append(os.open(f"/dev/pts/{number}", os.O_RDWR | os.O_NOCTTY))
    os.fchown(theirs[0], account.uid, -1)
    attributes = termios.tcgetattr(master)
    attributes[0] |= _IUTF8  # Backspace erases a whole character.
    termios.tcsetattr(master, termios.TCSANOW, attributes)
    resize(master, size)
    ours.append(os.dup(master))
    return ours[1], {master: wire.DATA}


def become_command(
    arguments: tuple[list[str], dict[str, str], str, int, bool], streams: list[int], confinement: Confinement
) -> NoReturn:
    """A job for a child."""
    argv, env, cwd, tag, keeps_path = arguments
    code = 126
    try:
        for number in range(3):
            os.dup2(streams[number % len(streams)], number)
        confinement.take_tag(tag)
        os.setsid()
        if len(streams) == 1:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            confinement.attend_terminal()
        os.chdir(cwd)
        if keeps_path:
            keep_path(argv, env)
        _execute(argv, env)
    except OSError as error:
        missing = error.errno == errno.ENOENT and error.filename == argv[0]
        code = 127 if missing else 126
        cause = "command not found" if missing else error.strerror
        os.write(2, os.fsencode(f"crannog: {error.filename or argv[0]}: {cause}\n"))
    finally:
        os._exit(code)


def places_of(program: str, env: dict[str, str]) -> list[str]:
    return [program] if "/" in program else [f"{part or '.'}/{program}" for part in env["PATH"].split(":")]


def _execute(argv: list[str], env: dict[str, str]) -> NoReturn:
    program = argv[0]
    paths = places_of(program, env)
    number = errno.ENOENT
    for path in paths:
        if len(paths) > 1 and not os.access(path, os.F_OK):
            continue
        try:
            os.execve(path, argv, env)
        except OSError as error:
            number = error.errno or number
        if number == errno.ENOEXEC:  # A script with no #! line, which shells also run with sh.
            os.execve("/bin/sh", ["sh", path, *argv[1:]], env)
    raise OSError(number, os.strerror(number), program)
