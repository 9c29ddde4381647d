"""OpenSSH's programs against the local daemon, beside the same work by `crannog exec` and `cp`."""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks.table import compare
from benchmarks.timing import LARGE
from tests.server.ssh_support import OpenSsh
from tests.support import temporary_home


def main():
    with tempfile.TemporaryDirectory() as scratch, temporary_home() as home:
        config, file = Path(scratch, "config"), Path(scratch, "file")
        file.write_bytes(LARGE)
        home.start().cli("ssh", "--setup", "--config", config)
        client = OpenSsh(home.create(name="web"), config)
        plain = partial(home.cli, "exec", "web", "--", "true")
        compare("`ssh web.crannog true`", partial(client.ssh, "true"), "`crannog exec`", plain, rounds=9)
        shared = "-S", f"{scratch}/master"
        with client.open("-M", *shared, command=["echo; cat"]) as master:
            master.stdout.readline()
            again = partial(client.ssh, "true", *shared)
            compare("The same over a `ControlMaster`", again, "`crannog exec`", plain, rounds=9)
        for way, order in (("in", 1), ("out", -1)):
            scp = partial(client.scp, *[file, f"{client.host}:file"][::order])
            copy = partial(home.cli, "cp", *[file, "web:file"][::order])
            compare(f"`scp` of 100 MB {way}", scp, "`crannog cp`", copy, rounds=3)


if __name__ == "__main__":
    main()
