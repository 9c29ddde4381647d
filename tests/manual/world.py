"""A reader's machine, with a daemon and a login to a server, in a network that has only a loopback.

So examples run with the names and ports that they give, and none can reach a real host.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from crannog.sdk.local_daemon import wait_until_gone
from tests.manual import outside, props
from tests.rigs import built_image
from tests.rigs.host import CHECKOUT, require_root, run_tool
from tests.support import temporary_home

# `lasting TEST COMMAND...` leaves a command running until the page is done, and waits for TEST to pass.
_PRELUDE = """set -e -o pipefail
lasting() {
    "${@:2}" >>"$WORLD/lasting.log" 2>&1 &
    echo $! >>"$WORLD/${PIDS:-page}.pids"
    until eval "$1" >/dev/null 2>&1; do kill -0 $! || { cat "$WORLD/lasting.log"; exit 1; }; sleep 0.3; done
}
"""
_START = f"""crannog daemon start
PIDS=world lasting 'curl -f https://crannog.example.com/healthz' crannog serve --state "$STATE" \
    --listen {outside.SERVER_ADDRESS}:443 --tls-cert "$WORLD/site.pem" --tls-key "$WORLD/site.pem" \
    --preview-domain apps.example
"""


class World:
    def __init__(self, directory, holder, home, state):
        self.directory, self.cwd = directory, directory / "work"
        self._enter = ["nsenter", "--target", str(holder.pid), "--net", "--mount"]
        self.env = {
            "PATH": f"{directory}/bin:{Path(sys.executable).parent}:{home.env['PATH']}",
            "HOME": f"{directory}/home",
            "WORLD": str(directory),
            "STATE": str(state.path),
            "BROWSER": "curl -so /dev/null %s",
            "SSL_CERT_FILE": f"{directory}/ca.pem",
            "CURL_CA_BUNDLE": f"{directory}/ca.pem",
            "CONTAINERS_STORAGE_CONF": f"{directory}/storage.conf",
            "CRANNOG_HOME": str(home.path),
            "CRANNOG_PROVIDERS": "native,gvisor",
            "CRANNOG_REGISTRY_MIRROR": "registry.example.com",
        }
        (self.directory / "home/.local/share").mkdir(parents=True)
        (self.directory / "home/.local/share/crannog").symlink_to(home.path)

    def shell(self, script):
        return self._run("bash", "-c", _PRELUDE + script, shown=script)

    def python(self, source):
        return self._run(sys.executable, "-c", f"from crannog import *\n{source}", shown=source)

    @contextlib.contextmanager
    def for_a_page(self, *, with_spare):
        """Each starts in a new project. SPARE is a directory for one more server or runner."""
        shutil.copytree(self.directory / "repositories/me/web", self.cwd)
        shutil.copy(self.directory / "login.json", self.env["CRANNOG_HOME"])
        with temporary_home() if with_spare else contextlib.nullcontext() as spare:
            if spare:
                built_image.lend(spare.path)
                self.env["SPARE"] = str(spare.path)
            try:
                yield
            finally:
                self.end("page")
                shutil.copy(self.directory / "login.json", self.env["CRANNOG_HOME"])
                self.python((Path(__file__).parent / "tidy.py").read_text())
                shutil.rmtree(self.cwd)

    def end(self, which):
        notes = self.directory / f"{which}.pids"
        for pid in map(int, notes.read_text().split() if notes.exists() else ()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
            wait_until_gone(pid)
        notes.unlink(missing_ok=True)

    def _run(self, *argv, shown):
        cwd = self.cwd if self.cwd.exists() else self.directory
        done = subprocess.run(
            [*self._enter, "env", "-C", cwd, *argv],
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0, f"{shown}\n--- exited with {done.returncode} ---\n{done.stdout}"
        return done.stdout


@contextlib.contextmanager
def new_world():
    require_root("make a network for the manual's examples")
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="crannog-manual-"))).resolve()
        props.lay_out(directory)
        argv = [
            shutil.which("unshare"),
            "--net",
            "--mount",
            sys.executable,
            "-m",
            outside.__name__,
            directory,
        ]
        holder = stack.enter_context(
            subprocess.Popen(argv, cwd=CHECKOUT, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        assert holder.stdout.readline()
        home, state = stack.enter_context(temporary_home()), stack.enter_context(temporary_home())
        world = World(directory, holder, home, state)
        assert len(world.shell("ip -o link show up").splitlines()) == 1
        stack.callback(world.end, "world")
        for each in (home, state):
            built_image.lend(each.path)
        world.shell(_START + 'crannog login https://crannog.example.com <"$STATE/admin.key"')
        run_tool("cp", home.path / "login.json", directory)
        yield world
