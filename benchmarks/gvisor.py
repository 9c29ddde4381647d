"""The gvisor provider beside bare runsc, taking turns. As root: python -m benchmarks.gvisor"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.side_by_side import ECHO, LARGE, expect, medians
from crannog import Pool, PoolConfig, Profile, Sandbox
from tests.rigs.debian import debian_rootfs
from tests.support import eventually, temporary_home

ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 15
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


def compare(name, goal, ours, theirs):
    mine, other = medians(ours, theirs, rounds=ROUNDS, gap=0.5)
    print(f"| {name} | {mine:.1f} ms | {other:.1f} ms | {mine / other:.2f} | {goal} |", flush=True)


def answered(sandbox):
    expect(sandbox.exec(ECHO).stdout, "hi\n")
    return sandbox


def timed(action):
    start = time.perf_counter()
    result = action()
    return f"{1000 * (time.perf_counter() - start):.0f} ms", result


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
        holder = sandbox.spawn(["python3", "-c", HOLDER.format(megabytes)])
        eventually(lambda: sandbox.exec("test -e /tmp/held").success)
        hibernate, _ = timed(lambda: sandbox.hibernate(memory=True))
        wake, _ = timed(lambda: answered(sandbox))
        fork, clones = timed(lambda: [answered(clone) for clone in sandbox.fork(1, memory=True)])
        expect((holder.info().exit_code, clones[0].info().processes_kept), (None, True))
        clones[0].delete()
    print(f"| {megabytes} MB | {hibernate} | {wake} | {fork} |", flush=True)


def main():
    with temporary_home() as home, tempfile.TemporaryDirectory() as directory:
        bare = BareRunsc(directory, debian_rootfs())
        home.start().create(provider="gvisor").delete()
        print("| | Crannog | Beside it | Ratio | Goal |\n|---|---|---|---|---|")
        first = (lambda: answered(home.create(provider="gvisor")), Sandbox.delete)
        compare("Create to first result, and `runsc run`", "1.5", first, bare.run)
        with home.create(provider="gvisor") as sandbox, bare.running() as bare_exec:
            compare("Exec, and `runsc exec`", "0.2", lambda: answered(sandbox), bare_exec)
            up, down = (
                timed(lambda: sandbox.files.write("large", LARGE)),
                timed(lambda: sandbox.files.read_bytes("large")),
            )
        pools = [claim(home, provider) for provider in ("gvisor", "native")]
        compare("A warm claim to first result, and the native provider's", "3", *pools)
        print(
            f"\n100 MB in: {up[0]}. Out: {down[0]}.\n\n| Held | Hibernate | Wake | Fork |\n|---|---|---|---|"
        )
        for megabytes in (1, 512):
            memory(home, megabytes)


if __name__ == "__main__":
    main()
