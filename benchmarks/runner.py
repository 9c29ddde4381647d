"""Sandboxes on a runner beside those on the server itself, and what a runner costs its server."""

import contextlib
import os
import socket
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.side_by_side import ECHO, expect, medians
from crannog import Runner
from tests.runners.scripted import ScriptedRunner
from tests.runners.support import running_runner
from tests.server.support import running_server
from tests.support import eventually

SANDBOXES, AT_WORK, RUNNERS = 1000, 100, 100


def compare(name, goal, *sides, **options):
    far, near = medians(*sides, **options)
    print(f"| {name} | {far:.1f} ms | {near:.1f} ms | {far / near:.2f}x | {goal} |", flush=True)


def first_result(admin, provider):
    def work():
        sandbox = admin.create(provider=provider)
        expect(sandbox.exec(ECHO).stdout, "hi\n")
        return sandbox

    work().delete()
    return work, lambda sandbox: sandbox.delete()


def side_by_side(admin):
    print("| | Runner | Direct | Ratio | Goal |\n|---|---|---|---|---|")
    with admin.create(provider="office") as far, admin.create(provider="cloud") as near:
        compare("Exec", "2x", *(lambda box=box: box.exec(ECHO) for box in (far, near)), rounds=40)
        compare("Create to first result", "", first_result(admin, "office"), first_result(admin, "cloud"))
        blob = os.urandom(100 << 20)
        compare(
            "Write 100 MB", "", *(lambda box=box: box.files.write("a", blob) for box in (far, near)), rounds=5
        )
        compare(
            "Read 100 MB", "", *(lambda box=box: box.files.read_bytes("a") for box in (far, near)), rounds=5
        )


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

        def show(load, times, rate=""):
            figures = f"{statistics.median(times):.1f} ms | {statistics.quantiles(times, n=20)[-1]:.1f} ms"
            print(f"| {link} | {load} | {figures} | {max(times):.0f} ms | {rate} |", flush=True)

        show("None", [press() for _ in range(50)])
        for load, copy in (
            ("In", lambda: box.files.write("a", blob)),
            ("Out", lambda: box.files.read_bytes("a")),
        ):
            start, copying, times = time.perf_counter(), pool.submit(copy), []
            while not copying.done():
                times.append(press())
            copying.result()
            show(load, times, f"{size / 1e6 / (time.perf_counter() - start):.1f} MB/s")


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


def cost(server, name, during):
    """The server's own process: its resident memory afterwards, and its share of one core meanwhile."""
    process = Path(f"/proc/{server.process.pid}")

    def cpu_seconds():
        return sum(map(int, (process / "stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")

    before, start = cpu_seconds(), time.perf_counter()
    calls = during()
    used, took = cpu_seconds() - before, time.perf_counter() - start
    memory = int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
    each = f"{used / calls * 1000:.2f} ms" if calls else ""
    print(f"| {name} | {memory:.1f} MB | {used / took:.1%} | {each} |", flush=True)


def costs(server, runner):
    print("\n| Load | Memory | Share of a core | CPU for each call |\n|---|---|---|---|")
    admin, boxes = server.admin, []
    cost(server, "One runner", lambda: time.sleep(10))
    with contextlib.ExitStack() as stack:
        for number in range(RUNNERS):
            stack.enter_context(
                ScriptedRunner(server.url, Runner.add(f"r{number}", client=admin.client).token)
            )
        eventually(lambda: all(each.status == "online" for each in Runner.list(client=admin.client)))
        cost(server, f"{RUNNERS} more, with no sandboxes", lambda: time.sleep(10))
    for number in range(RUNNERS):
        Runner.delete(f"r{number}", client=admin.client)
    cost(server, "Creating", lambda: boxes.extend(runner.create() for _ in range(SANDBOXES)) or SANDBOXES)
    time.sleep(2)
    cost(server, f"{SANDBOXES:,} sandboxes, idle", lambda: time.sleep(30))

    def work():
        for box in boxes[:AT_WORK] * 10:
            box.exec(ECHO)
        return 10 * AT_WORK

    cost(server, f"{AT_WORK} of them taking execs in turn", work)
    with ThreadPoolExecutor(SANDBOXES // 2) as pool:
        for box in boxes[: SANDBOXES // 2]:
            pool.submit(box.exec, "exec sleep 20")
        time.sleep(8)
        cost(server, f"{SANDBOXES // 2} of them with a client that waits", lambda: time.sleep(5))
        files = len(os.listdir(f"/proc/{server.process.pid}/fd"))
    print(f"\nOpen files with those clients: {files}")
    start = time.perf_counter()
    server.stop()
    server.start()
    boxes[0].exec(ECHO)
    print(f"A restart of the server, to the first result: {time.perf_counter() - start:.1f} s")


def main():
    with running_server() as server:
        with running_runner(server.admin) as runner:
            side_by_side(server.admin)
            print(
                "\n| Link | Copy | Median echo | 95th percentile | Slowest | Copy's rate |\n"
                + "|---" * 6
                + "|"
            )
            terminal_beside_copy(runner, "Loopback", 400 << 20)
        with (
            slow_link(server.url, 2.5e6) as url,
            running_runner(server.admin, name="slow", url=url) as runner,
        ):
            terminal_beside_copy(runner, "20 Mbit/s", 16 << 20)
    with running_server() as server, running_runner(server.admin) as runner:
        costs(server, runner)


if __name__ == "__main__":
    main()
