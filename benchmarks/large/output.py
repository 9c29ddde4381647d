"""A million lines of output, written in blocks, one by one, and to a terminal."""

import functools
import json
import os
import pty
import subprocess

from benchmarks.large.table import Peer, plain, shell, timed
from benchmarks.table import within

SIZE = 1_000_000


def on_a_terminal(line):
    reader, writer = pty.openpty()
    with subprocess.Popen(["sh", "-c", line], stdout=writer), open(reader, "rb", 0) as screen:
        os.close(writer)
        try:
            while screen.read(1 << 16):
                pass
        except OSError:  # A terminal ends with EIO.
            pass


def joined(events):
    return b"".join([event.raw for event in events if event.type == "stdout"])


def follow(table, near, far, feature, line, count):
    wanted, peer = shell(line), plain("a pipe", line)
    row = functools.partial(table.time, feature, wanted=wanted, found=bytes, peer=peer, size=f"{count:,}")
    with near.e2b_sandbox() as (theirs, box):
        row("`exec`", lambda: box.exec(line).stdout_bytes, goal=within(2))
        row(
            "async `exec`",
            lambda: near.awaited(box, lambda each: each.exec(line)).stdout_bytes,
            goal=within(2),
        )
        row("`exec_stream`", lambda: joined(box.exec_stream(line)), goal=within(2))
        row("`spawn` and `output`", lambda: joined(box.spawn(line).output()), goal=within(2))
        row("`logs`", lambda: near.cli("logs", box.id))
        row("E2B", lambda: theirs.commands.run(line, timeout=0).stdout.encode())
        config = near.ssh_config()
        row("ssh", lambda: near.run("ssh", "-F", config, f"{box.id}.crannog", line))
    with far.create() as box:
        row("`exec` --cloud", lambda: far.cli("exec", box.id, "--", "sh", "-c", line))
        body, path = json.dumps({"command": line}), f"/v1/sandboxes/{box.id}/exec"
        row("HTTP", lambda: json.loads(far.curl(path, "-d", body))["stdout"].encode())
        ends = functools.partial(far.mcp, box, "run", command=line)
        row("MCP", ends, wanted=True, found=lambda text: f"{count - 1}\n{count}\n" in text)


def measure(runs, near, far):
    for table, count in runs:
        follow(table, near, far, "Lines in blocks", f"seq {count}", count)
        follow(table, near, far, "Lines one by one", f"seq {count} | grep --line-buffered .", count)
        peer = Peer("a terminal", timed(functools.partial(on_a_terminal, line := f"seq {count}"))[0])
        with near.create() as box:
            table.time(
                "Lines on a terminal",
                "SDK",
                lambda line=line: joined(box.spawn(line, pty=True).output()),
                shell(line).replace(b"\n", b"\r\n"),
                bytes,
                peer,
                within(2),
                f"{count:,}",
            )
