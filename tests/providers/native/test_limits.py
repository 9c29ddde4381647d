"""Each limit holds, by a cgroup or by the watchdog. Every load here is bounded even if its limit fails."""

import contextlib
import os
import shutil
import threading
import time

import pytest

import crannog
from crannog import Sandbox, Size
from crannog.providers.native.watchdog.spreading import plan_moves
from tests.support import commands_in, eventually, out

HOG = "import time; memory = [bytearray(b'x' * (10 << 20)) for _ in range(60)]; time.sleep(60)"


def test_tools_see_the_sandboxs_size(home):
    sandbox = home.create(size="micro")
    report = (
        "nproc; getconf _NPROCESSORS_ONLN; grep -c ^processor /proc/cpuinfo; free -m | awk '/Mem/{print $2}'"
    )
    assert out(sandbox, report).split() == ["1", "1", "1", "2048"]


def test_cpu_is_capped_even_for_a_program_that_asks_for_more(home, offers):
    cpus = 0.5 if offers["cpu limit"] else 1
    script = """
import os, time
os.sched_setaffinity(0, range(64))
start = time.monotonic()
for _ in range(4):
    if not os.fork():
        while time.monotonic() < start + 2: pass
        os._exit(0)
used = sum(sum(os.wait3(0)[2][:2]) for _ in range(4))
print(used / (time.monotonic() - start))
"""
    assert float(out(home.create(size=Size(cpus=cpus)), ["python", "-c", script])) < cpus * 1.25


def test_running_out_of_memory_is_reported_and_the_next_exec_works(home):
    sandbox = home.create(size=Size(memory="128M"))
    bystander = sandbox.spawn("read x; exit 3")
    result = sandbox.exec(["python", "-c", HOG])
    assert (result.exit_code, result.reason, result.out_of_memory) == (137, "out_of_memory", True)
    assert sandbox.exec("exit 1").reason is None
    bystander.write("\n")
    assert (bystander.wait().exit_code, bystander.wait().reason) == (3, None)


@pytest.mark.parametrize(
    "disguise",
    [
        "ctypes.CDLL(None).prctl(15, b'NSpid:x'); hog()",
        "threading.Timer(0.2, hog).start(); ctypes.CDLL(None).pthread_exit(0)",
        "file = os.memfd_create(''); [os.write(file, bytes(10 << 20)) for _ in range(30)]; time.sleep(60)",
    ],
    ids=["by its name", "behind an ended thread", "in a memfd"],
)
def test_memory_that_is_hidden_counts_too(home, disguise):
    script = f"import ctypes, os, threading, time\ndef hog(): {HOG}\n{disguise}"
    assert home.create(size=Size(memory="128M")).exec(["python", "-c", script]).out_of_memory


def test_shared_memory_cannot_take_all_of_it(home):
    sandbox = home.create(size=Size(memory="128M"))
    assert "No space left" in sandbox.exec("head -c 200M /dev/zero > /dev/shm/fill").stderr
    assert out(sandbox, "rm /dev/shm/fill; echo freed") == "freed"


def test_processes_are_capped_and_a_neighbour_goes_on(home):
    sandbox, neighbour = home.create(size=Size(pids=32)), home.create()
    script = "$| = 1; for (1..200) { $pid = fork // last; $pid or exec 'sleep 999'; $n++ } print $n; sleep"
    process = sandbox.spawn(["perl", "-e", script])
    assert 20 < int(next(process.output()).data) < 32
    assert out(neighbour, "echo fine") == "fine"
    process.kill()
    process.wait()
    eventually(lambda: commands_in(sandbox) == [])


def test_terminals_and_watches_are_capped(sandbox):
    script = """
import ctypes, os
def count(make):
    return next(number for number in range(2000) if make() < 0)
libc = ctypes.CDLL(None)
print(count(lambda: libc.posix_openpt(os.O_RDWR)), count(libc.inotify_init))
"""
    terminals, watchers = map(int, out(sandbox, ["python", "-c", script]).split())
    with open("/proc/sys/fs/inotify/max_user_instances") as limit:
        assert (terminals, watchers) == (128, int(limit.read()) // 4)


SLOW_WRITER = "for i in $(seq 100); do head -c 5M /dev/zero {} || exit; sleep 0.02; done; sleep 30"


@pytest.mark.parametrize(
    "script",
    [SLOW_WRITER.format(">> big"), "exec 3> hidden; rm hidden; " + SLOW_WRITER.format(">&3")],
    ids=["in a file", "in a deleted file"],
)
def test_the_disk_limit_stops_a_writer_and_the_sandbox_can_clean_up(home, offers, script):
    sandbox = home.create(size=Size(disk="64M"))
    result = sandbox.exec(script)
    if offers["disk limit"]:
        assert "quota" in result.stderr or "No space" in result.stderr
    else:
        assert (result.exit_code, result.reason) == (137, "out_of_disk")
    assert int(out(sandbox, "du -sm . | cut -f1")) < 400
    assert out(sandbox, "rm -f big; head -c 1M /dev/zero > small; echo works") == "works"


def test_preallocation_cannot_pass_the_disk_limit(home):
    sandbox = home.create(size=Size(disk="64M"))
    assert not sandbox.exec("fallocate -l 200M big").success
    assert out(sandbox, "rm big; fallocate -l 10M small; du -m small | cut -f1") in ("10", "11")


def test_a_writer_is_stopped_while_the_host_has_its_reserve(own_home, tmp_path):
    free = shutil.disk_usage(tmp_path).free
    home = own_home(CRANNOG_DISK_RESERVE=str(free - (600 << 20))).start()
    sandbox = home.create()
    # It has 4 GB to write, since other tests may free space meanwhile.
    writer = SLOW_WRITER.format(">> big").replace("5M", "10M").replace("seq 100", "seq 400")
    assert sandbox.exec(writer).reason == "out_of_disk"


def test_the_watchdog_goes_on_when_the_daemon_is_dead(own_home, offers):
    home = own_home().start()
    sandbox = home.create(size=Size(disk="64M"))
    process = sandbox.spawn("until [ -e /tmp/go ]; do sleep 0.05; done; " + SLOW_WRITER.format(">> big"))
    sandbox.spawn("sleep 1; touch /tmp/go")
    guest = home.note(sandbox)["pid"]
    home.kill_daemon()

    def children():
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/stat") as status:
                if status.read().rpartition(") ")[2].split()[1] == str(guest):
                    yield pid

    eventually(lambda: not list(children()))
    assert process.wait().reason == (None if offers["disk limit"] else "out_of_disk")


@pytest.mark.parametrize("resource", ["memory", "disk"])
def test_a_create_queues_and_is_then_refused_with_the_reason(own_home, resource):
    home = own_home(**{f"CRANNOG_{resource.upper()}_RESERVE": "900T"}).start()
    with pytest.raises(crannog.CapacityError, match=f"short of {resource}"):
        home.create(wait=0.3)
    assert resource in home.cli("diagnose", check=False).stdout

    outcome = []

    def queue():
        with pytest.raises(crannog.SandboxNotRunningError) as raised:
            home.create(wait="1h")
        outcome.append(raised.value)

    waiting = threading.Thread(target=queue)
    waiting.start()
    eventually(lambda: Sandbox.list(status="creating", client=home.client))[0].delete()
    waiting.join()
    assert outcome


def test_a_queued_create_goes_ahead_when_room_returns(own_home, tmp_path):
    home = own_home(CRANNOG_DISK_RESERVE=str(shutil.disk_usage(tmp_path).free - (500 << 20))).start()
    with (tmp_path / "ballast").open("wb") as ballast:
        os.posix_fallocate(ballast.fileno(), 0, 1000 << 20)

    def make_room():
        eventually(lambda: Sandbox.list(status="creating", client=home.client))
        (tmp_path / "ballast").unlink()

    helper = threading.Thread(target=make_room)
    helper.start()
    assert out(home.create(wait=120), "echo in") == "in"
    helper.join()


@pytest.mark.parametrize(
    ("busy", "moves"),
    [
        ({1: ({0, 1}, 1.0), 2: ({0, 1}, 1.0)}, {1: {2, 3}}),
        ({1: ({0, 1}, 2.0), 2: ({2, 3}, 2.0)}, {}),
        ({1: ({0, 1}, 1.0), 2: ({0, 1}, 1.0), 3: ({2, 3}, 2.0)}, {}),
        ({1: ({0}, 0.3), 2: ({0}, 0.3), 3: ({0}, 0.3)}, {1: {1}, 2: {2}}),
        ({1: ({0, 1, 2, 3}, 2.0), 2: ({0, 1, 2, 3}, 2.0)}, {}),
    ],
    ids=["together", "apart", "no better place", "three on one", "the whole host"],
)
def test_a_sandbox_moves_only_to_cpus_that_others_use_less(busy, moves):
    assert plan_moves(busy, {0, 1, 2, 3}) == moves


def test_busy_sandboxes_that_were_given_the_same_cpu_are_moved_apart(home, offers):
    def cpus_of(sandbox):
        return out(sandbox, "taskset -cp $(pgrep -x yes); taskset -cp $$").split()[5::6]

    first = home.create(size="micro")
    for _ in range(len(os.sched_getaffinity(0)) - 1):
        home.create(size="micro").delete()
    second = home.create(size="micro")
    assert len({out(sandbox, "grep Cpus_allowed_list /proc/self/status") for sandbox in (first, second)}) == 1
    if offers["cpu limit"]:
        for sandbox in (first, second):
            sandbox.spawn("exec yes >/dev/null")
        eventually(lambda: time.sleep(0.3) or not set(cpus_of(first)) & set(cpus_of(second)))
        assert [out(sandbox, "nproc") for sandbox in (first, second)] == ["1", "1"]
