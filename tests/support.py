"""A Crannog home of the test's own, and small tools for waiting."""

import contextlib
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from crannog import Client, Sandbox
from crannog.providers.native.cgroups import remove_group
from crannog.sdk.local_daemon import wait_until_gone
from tests.rigs import built_image, recalled_tools

CRANNOG = [sys.executable, "-m", "crannog"]
PATIENCE = 90  # Generous, for an emulated machine. No test passes or fails by being quick.


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def out(sandbox, command, **options):
    result = sandbox.exec(command, **options)
    assert result.success, result
    return result.stdout.strip()


def commands_in(sandbox):
    """The command lines of the sandbox's processes, without the guest's and the listing's own."""
    lines = out(sandbox, ["ps", "-eo", "stat=,args="]).splitlines()
    return [line.split(None, 1)[1] for line in lines if "crannog-guest" not in line and "ps -eo" not in line]


class Home:
    def __init__(self, path, settings):
        self.path = path
        self.client = Client(home=path)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("CRANNOG_")}
        inherited["PATH"] = f"{recalled_tools.directory()}:{inherited['PATH']}"
        self.env = (
            inherited | {"CRANNOG_HOME": str(path), "HOST_ONLY_SECRET": "s3cret-of-the-host"} | settings
        )

    def cli(self, *arguments, check=True, **options):
        options = (
            {"text": True, "env": self.env}
            | ({} if "input" in options else {"stdin": subprocess.DEVNULL})
            | options
        )
        done = subprocess.run([*CRANNOG, *map(str, arguments)], capture_output=True, timeout=600, **options)
        assert not check or done.returncode == 0, done
        return done

    def start(self):
        built_image.lend(self.path)
        self.cli("daemon", "start")
        return self

    def create(self, *arguments, **options):
        return Sandbox.create(*arguments, client=self.client, **options)

    def sandboxes(self, **filters):
        found = Sandbox.list(client=self.client, **filters)
        return [sandbox for sandbox in found if sandbox.last_seen.status != "destroyed"]

    def daemon_pid(self):
        return json.loads(self.cli("daemon", "status", "--json").stdout)["pid"]

    def kill_daemon(self):
        pid = self.daemon_pid()
        os.kill(pid, signal.SIGKILL)
        wait_until_gone(pid)

    def note(self, sandbox):
        return json.loads((self.path / "run" / sandbox.id).read_text())

    def processes(self):
        """Helpers work in the home or name it; guests are known by their notes."""
        found = [json.loads(note.read_text())["pid"] for note in self.path.glob("run/sb-*")]
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                named = bytes(self.path) in (process / "cmdline").read_bytes().split(b"\0")
                if named or (process / "cwd").readlink() == self.path:
                    found.append(int(process.name))
        return found

    def cgroups(self):
        name = f"crannog-{hashlib.sha256(bytes(self.path)).hexdigest()[:12]}"
        return [folder for folder, _, _ in os.walk("/sys/fs/cgroup") if name in folder]


@contextlib.contextmanager
def temporary_home(parent=None, **settings):
    """On exit it checks that nothing is left."""
    home = Home(Path(tempfile.mkdtemp(prefix="crannog-", dir=parent)).resolve(), settings)
    try:
        yield home
    finally:
        try:
            built_image.remember(home.path)
            if any([*home.path.glob("sandboxes/*"), *home.path.glob("layers/*")] or home.processes()):
                home.cli("daemon", "stop", "--purge", "--force")
            eventually(lambda: not home.processes() and not home.cgroups())
            log = home.path / "daemon.log"
            assert not log.exists() or "Traceback" not in log.read_text(), log.read_text()
        finally:
            for pid in home.processes():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                wait_until_gone(pid)
            for group in reversed(home.cgroups()):
                remove_group(group)
            home.client.close()
            shutil.rmtree(home.path)
