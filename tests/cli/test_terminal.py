"""The CLI on a real terminal."""

import contextlib
import fcntl
import os
import pty
import select
import struct
import subprocess
import termios

from tests.support import CRANNOG, PATIENCE, commands_in, eventually


class Screen:
    def __init__(self, master, process):
        self.master, self.process, self.unread = master, process, b""

    def type(self, keys):
        os.write(self.master, keys.encode())

    def resize(self, rows, cols):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, cols, 0, 0))

    def expect(self, text):
        """Returns what came before it."""
        while text.encode() not in self.unread:
            assert select.select([self.master], [], [], PATIENCE)[0], self.unread
            self.unread += os.read(self.master, 65536)
        before, _, self.unread = self.unread.partition(text.encode())
        return before


@contextlib.contextmanager
def terminal(home, *arguments, cwd=None):
    master, slave = pty.openpty()
    modes = termios.tcgetattr(slave)
    screen = Screen(master, None)
    screen.resize(30, 100)
    # A suite that was started in the background ignores Ctrl+C, and so would its children.
    argv = ["env", "--default-signal", "setsid", "--ctty", "--wait", *CRANNOG, *arguments]
    screen.process = subprocess.Popen(argv, stdin=slave, stdout=slave, stderr=slave, env=home.env, cwd=cwd)
    try:
        yield screen
        screen.process.wait(PATIENCE)
        assert termios.tcgetattr(slave) == modes
    finally:
        screen.process.kill()
        screen.process.wait()
        os.close(master)
        os.close(slave)


def test_resize_interrupt_detach_and_return(home, tmp_path):
    with terminal(home, "run", "shell", ".", cwd=tmp_path) as screen:
        screen.expect("$ ")
        (sandbox,) = home.sandboxes()
        screen.type("stty size\n")
        screen.expect("30 100")
        screen.resize(41, 123)
        screen.type("until [ $(tput cols) = 123 ]; do :; done; stty size; sleep 999\n")
        screen.expect("41 123")
        eventually(lambda: "sleep 999" in commands_in(sandbox))
        screen.type("\x03")
        screen.expect("$ ")
        screen.type("KEPT=$((6 * 7)); printf 'mark-%s\\033[6n\\n' $KEPT\n")
        screen.expect("mark-42")
        screen.type("\x1c")
        screen.expect(f"crannog attach {sandbox.name}")
    assert screen.process.returncode == 0

    with terminal(home, "attach", sandbox.name) as screen:
        screen.expect("mark-42")
        screen.type("echo again-$KEPT\n")
        assert b"\x1b[6n" not in screen.expect("again-42")
        screen.type("\x1c")

    with terminal(home, "run", "shell", ".", cwd=tmp_path) as screen:
        screen.expect("again-42")
        screen.type("exit $KEPT\n")
    assert screen.process.returncode == 42


def test_detaching_from_a_one_off_command_keeps_its_sandbox(home):
    with terminal(home, "run", "--", "sh", "-c", "echo ready; sleep 999") as screen:
        screen.expect("ready")
        screen.type("\x1c")
    (sandbox,) = home.sandboxes()
    assert "sleep 999" in commands_in(sandbox)


def test_a_long_copy_shows_progress(home, sandbox, tmp_path):
    (tmp_path / "many").mkdir()
    for number in range(20_000):
        (tmp_path / "many" / str(number)).write_text("x" * 2000)
    with terminal(home, "cp", str(tmp_path / "many"), f"{sandbox.id}:") as screen:
        screen.expect("MB")
        while screen.process.poll() is None:
            if select.select([screen.master], [], [], 0.1)[0]:
                os.read(screen.master, 65536)
    assert len(sandbox.files.list("many")) == 20_000
