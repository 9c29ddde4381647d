"""Sandboxes on a runner beside those on the server itself, and what a runner costs its server."""

import contextlib
import os
import socket
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.table import compare, row, within
from benchmarks.timing import ECHO, LARGE, answered, first_result, timed
from crannog import Runner
from tests.runners.scripted import ScriptedRunner
from tests.runners.support import running_runner
from tests.server.support import running_server
from tests.support import eventually

SANDBOXES, AT_WORK, RUNNERS = 1000, 100, 100


def side_by_side(admin):
    ours, direct = (first_result(admin.client, provider=name) for name in ("office", "cloud"))
    compare("Runner: create to first result", ours, "direct", direct, rounds=15)
    with admin.create(provider="office") as far, admin.create(provider="cloud") as near:
        for name, goal, rounds, work in (
            ("exec", within(2), 20, answered),
            ("100 MB in", None, 3, lambda box: box.files.write("a", LARGE)),
            ("100 MB out", None, 3, lambda box: box.files.read_bytes("a")),
        ):
            compare(f"Runner: {name}", partial(work, far), "direct", partial(work, near), goal, rounds=rounds)


def terminal_beside_copy(runner, link, size):
    with runner.create() as box, ThreadPoolExecutor() as pool:
        terminal, blob = box.spawn("cat >/dev/null", pty=True), os.urandom(size)
        echoes = terminal.output()

        def press():
            time.sleep(0.01)
            start = time.perf_counter()
            terminal.write("\n")
            next(echoes)
            return (time.perf_counter() - start) * 1000

        quiet = statistics.median(press() for _ in range(50))
        for way, copy in (
            ("in", lambda: box.files.write("a", blob)),
            ("out", lambda: box.files.read_bytes("a")),
        ):
            copying, times = pool.submit(copy), []
            while not copying.done():
                times.append(press())
            copying.result()
            row(
                f"Runner on {link}: a key's echo beside a copy {way}",
                statistics.median(times),
                "no copy",
                quiet,
            )


@contextlib.contextmanager
def slow_link(url, bytes_per_second):
    """The kernel's buffers in front of it hold seconds of data, as a home router's do."""

    def relay(source, target):
        free_at = 0
        with contextlib.suppress(OSError):
            while data := source.recv(4096):
                free_at = max(free_at, time.monotonic() - 0.005) + len(data) / bytes_per_second
                time.sleep(max(free_at - time.monotonic(), 0))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                ends = (
                    listener.accept()[0],
                    socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))),
                )
                for pair in (ends, ends[::-1]):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=relay, args=pair, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def cost(server, during):
    """Of the server's own process: milliseconds of CPU meanwhile, and resident kilobytes afterwards."""
    process = Path(f"/proc/{server.process.pid}")

    def cpu_milliseconds():
        return sum(map(int, (process / "stat").read_text().split()[13:15])) * 1000 / os.sysconf("SC_CLK_TCK")

    before = cpu_milliseconds()
    during()
    pages = int((process / "statm").read_text().split()[1])
    return cpu_milliseconds() - before, pages * os.sysconf("SC_PAGE_SIZE") / 1000


def costs(server, runner):
    admin, boxes = server.admin, []
    with contextlib.ExitStack() as stack:
        for number in range(RUNNERS):
            stack.enter_context(
                ScriptedRunner(server.url, Runner.add(f"r{number}", client=admin.client).token)
            )
        eventually(lambda: all(each.status == "online" for each in Runner.list(client=admin.client)))
        cpu, before = cost(server, lambda: time.sleep(5))
        row(f"The server's CPU in a second, with {RUNNERS} idle runners", cpu / 5)
    for number in range(RUNNERS):
        Runner.delete(f"r{number}", client=admin.client)
    cpu, _ = cost(server, lambda: boxes.extend(runner.create() for _ in range(SANDBOXES)))
    row("The server's CPU for a create on a runner", cpu / SANDBOXES)
    time.sleep(2)
    cpu, after = cost(server, lambda: time.sleep(5))
    row(f"The server's CPU in a second, with {SANDBOXES:,} of those idle", cpu / 5)
    row("The server's memory for each of them", (after - before) / SANDBOXES, unit="kB")
    cpu, _ = cost(server, lambda: [box.exec(ECHO) for box in boxes[:AT_WORK] * 5])
    row("The server's CPU for an exec on a runner", cpu / AT_WORK / 5)
    row(
        "A restart of that server, to first result",
        timed(lambda: (server.stop(), server.start(), answered(boxes[0]))),
    )


def main():
    with running_server() as server:
        with running_runner(server.admin) as runner:
            side_by_side(server.admin)
            terminal_beside_copy(runner, "loopback", 200 << 20)
        with (
            slow_link(server.url, 2.5e6) as url,
            running_runner(server.admin, name="slow", url=url) as runner,
        ):
            terminal_beside_copy(runner, "20 Mbit/s", 8 << 20)
    with running_server() as server, running_runner(server.admin) as runner:
        costs(server, runner)


if __name__ == "__main__":
    main()
