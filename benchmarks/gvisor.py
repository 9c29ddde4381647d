"""The gvisor provider beside bare runsc."""

import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks.table import compare, faster, row, within
from benchmarks.timing import ECHO, answered, expect, first_result, timed
from crannog import Pool, PoolConfig, Profile
from tests.rigs.debian import debian_rootfs
from tests.support import eventually, temporary_home

TIMING = {"rounds": 9, "gap": 0.5}
HOLDER = "import os, time; held = os.urandom({} << 20); open('/tmp/held', 'w'); time.sleep(1e6)"


class BareRunsc:
    """With no network, cgroups or layer, and so at its quickest."""

    def __init__(self, directory, root):
        self._directory, self._root = Path(directory), root
        self._runsc = [
            "runsc",
            f"--root={directory}/state",
            "--network=none",
            "--ignore-cgroups",
            "--overlay2=none",
        ]

    def _bundle(self, argv):
        process = {"args": argv, "cwd": "/", "env": ["PATH=/usr/bin:/bin"], "user": {"uid": 0, "gid": 0}}
        root = {"path": str(self._root), "readonly": True}
        bundle = self._directory / argv[0]
        if not bundle.exists():
            bundle.mkdir()
            (bundle / "config.json").write_text(
                json.dumps({"ociVersion": "1.0.2", "root": root, "process": process})
            )
        return f"--bundle={bundle}"

    def _say_hi(self, *arguments):
        expect(subprocess.check_output([*self._runsc, *arguments], stdin=subprocess.DEVNULL), b"hi\n")

    def run(self):
        self._say_hi("run", self._bundle(ECHO), f"once-{os.getpid()}")

    @contextlib.contextmanager
    def running(self):
        """Gives a function that runs a command in it."""
        name, quiet = f"kept-{os.getpid()}", dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(
            [*self._runsc, "run", "--detach", self._bundle(["sleep", "1d"]), name], check=True, **quiet
        )
        try:
            yield lambda: self._say_hi("exec", name, *ECHO)
        finally:
            subprocess.run([*self._runsc, "delete", "--force", name], check=True)


def claim(home, provider):
    Profile.create(provider, provider=provider, client=home.client)
    Pool.set(provider, PoolConfig(floor=1), client=home.client)

    def refill(sandbox=None):
        if sandbox:
            sandbox.delete()
        Pool.warm_up(provider, client=home.client)

    refill()
    return lambda: answered(home.create(profile=provider)), refill


def memory(home, megabytes):
    with home.create(provider="gvisor") as sandbox:
        holder, clones = sandbox.spawn(["python3", "-c", HOLDER.format(megabytes)]), []
        eventually(lambda: sandbox.exec("test -e /tmp/held").success)
        row(f"gVisor: hibernate with {megabytes} MB of memory", timed(lambda: sandbox.hibernate(memory=True)))
        row("Wake from that", timed(lambda: answered(sandbox)))
        row("Fork of that", timed(lambda: clones.extend(map(answered, sandbox.fork(1, memory=True)))))
        expect((holder.info().exit_code, clones[0].info().processes_kept), (None, True))
        clones[0].delete()


def main():
    with temporary_home() as home, tempfile.TemporaryDirectory() as directory:
        bare, first = (
            BareRunsc(directory, debian_rootfs()),
            first_result(home.start().client, provider="gvisor"),
        )
        compare("gVisor: create to first result", first, "`runsc run`", bare.run, within(1.5), **TIMING)
        with home.create(provider="gvisor") as sandbox, bare.running() as bare_exec:
            compare("gVisor: exec", lambda: answered(sandbox), "`runsc exec`", bare_exec, faster(5), **TIMING)
        ours, native = claim(home, "gvisor"), claim(home, "native")
        compare("gVisor: a warm claim to first result", ours, "native", native, within(3), **TIMING)
        for megabytes in (1, 512):
            memory(home, megabytes)


if __name__ == "__main__":
    main()
