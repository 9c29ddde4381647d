"""Processes that go on after hibernation, and in snapshots and forks, on real gVisor sandboxes."""

import concurrent.futures
import urllib.request

import e2b
import pytest

from crannog import (
    ConflictError,
    DiskFullError,
    Profile,
    ProfileSpec,
    Sandbox,
    Service,
    Session,
    UnsupportedError,
)
from crannog.store.records import SandboxRecord
from tests.control.test_time import HIBERNATED, ME, new_world
from tests.e2b.conftest import options_of, variables_of
from tests.support import eventually, out

GATE = "touch gate; until [ -s gate ]; do sleep 0.5; done; cat gate"
# It counts the requests that it has had, in memory alone.
COUNTER = """
import itertools, socket
open("starts", "a").write("once\\n")
listener = socket.create_server(("127.0.0.1", 8000))
for count in itertools.count(1):
    with listener.accept()[0] as client:
        if client.recv(999):
            client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n%d" % count)
"""


def count(sandbox):
    with urllib.request.urlopen(sandbox.expose_port(8000).url) as response:
        return int(response.read())


def counting(home):
    services = (Service("counter", ["python", "-ISc", COUNTER], 8000),)
    Profile.save("counting", ProfileSpec(provider="gvisor", services=services), client=home.client)
    return "counting"


def has_gate(sandbox):
    return any(each.name == "gate" for each in sandbox.files.list("."))


def test_processes_go_on_after_hibernation_and_a_stop_of_the_daemon(home, caplog):
    session = Session.start(
        "shell", provider="gvisor", allow=["site.test"], profile=counting(home), client=home.client
    )
    sandbox, turn = session.sandbox(), session.send(GATE, wait=False)
    with pytest.raises(ConflictError, match="must not run twice"):
        sandbox.fork(memory=True)
    sandbox.spawn("echo once >>spawns; exec sleep 1000", restart=True)
    address, first = out(sandbox, "getent ahostsv4 site.test"), count(sandbox)
    eventually(lambda: has_gate(sandbox))
    sandbox.hibernate()
    assert sandbox.last_seen.state == "paused (disk, with processes)"
    assert not (home.path / "run" / sandbox.id).exists()
    assert count(sandbox) == first + 1
    sandbox.pause()
    home.cli("daemon", "stop")
    assert not home.processes()
    home.start()
    result = sandbox.exec("cat starts spawns")
    assert (result.stdout, result.restarted, caplog.text) == ("once\nonce\n", False, "")
    assert (count(sandbox), out(sandbox, "getent ahostsv4 site.test")) == (first + 2, address)

    out(sandbox, "echo through >gate")
    assert session.turn(turn.number, wait=True).text == "through\n"
    session.delete()


def test_forks_and_snapshots_clone_processes_and_a_command_goes_on_meanwhile(home):
    parent = home.create(profile=counting(home), size="micro", allow=["*.test"])
    out(parent, "getent ahostsv4 other.test")
    address, first = out(parent, "getent ahostsv4 site.test"), count(parent)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        command = pool.submit(parent.exec, f"echo before; {GATE}")
        eventually(lambda: has_gate(parent))
        forks, snapshot = parent.fork(), parent.snapshot(memory=True)
        out(parent, "echo through >gate")
        assert command.result().stdout == "before\nthrough\n"
    clones = [*forks, home.create(snapshot=snapshot)]
    assert [count(each) for each in (parent, *clones)] == [first + 1] * 3
    assert all(each.last_seen.processes_kept and out(each, "cat starts") == "once" for each in clones)
    assert out(forks[0], "getent ahostsv4 site.test") == address

    for options, need in (({"provider": "native"}, "provider gvisor"), ({"size": "small"}, "size")):
        with pytest.raises(UnsupportedError, match=f"need the {need}"):
            home.create(snapshot=snapshot, **options)
    Profile.save("pinned", ProfileSpec(provider="native"), client=home.client)
    with pytest.raises(UnsupportedError, match="need the provider gvisor"):
        home.create(snapshot=snapshot, profile="pinned")
    plain = home.create(snapshot=snapshot, files_only=True, provider="native")
    assert (plain.last_seen.provider, plain.processes(), out(plain, "cat starts")) == ("native", [], "once")
    snapshot.delete()
    for sandbox in home.sandboxes():
        sandbox.delete()
    eventually(lambda: not list(home.path.glob("layers/snap-*")))


def test_a_restore_that_fails_falls_back_to_the_files_and_says_so(home, caplog):
    sandbox = home.create(provider="gvisor")
    sandbox.spawn("echo once >>starts; exec sleep 1000", restart=True)
    eventually(lambda: sandbox.exec("test -s starts").success)
    sandbox.hibernate()
    snapshot = sandbox.snapshot(memory=True)
    for place in (f"sandboxes/{sandbox.id}/memory", "layers/snap-*"):
        max(home.path.glob(f"{place}/saved/*"), key=lambda path: path.stat().st_size).write_bytes(b"spoilt")
    assert "could not be restored" in home.cli("exec", sandbox.id, "--", "true").stderr
    eventually(lambda: sandbox.files.read_text("starts") == "once\nonce\n")
    assert not sandbox.info().processes_kept and "could not be restored" in sandbox.last_seen.processes_lost

    clone = home.create(snapshot=snapshot)
    assert "could not be restored" in caplog.text and out(clone, "cat starts") == "once"
    snapshot.delete()


def test_a_look_for_unsaved_work_finds_only_that_and_spares_saved_processes(home):
    sandbox = home.create(provider="gvisor")
    out(sandbox, "git init -q && touch file")
    sandbox.hibernate()
    assert home.cli("prune", "--dry-run").stdout.split("!")[1:] == [" /workspace: uncommitted changes\n"]
    assert Sandbox.wake(sandbox.id, client=home.client).last_seen.processes_kept


def test_what_cannot_keep_memory_refuses_it_by_name(home):
    native = home.create()
    for attempt in (native.snapshot, native.fork, native.hibernate):
        with pytest.raises(UnsupportedError, match="native lacks the capability memory"):
            attempt(memory=True)


def test_e2b_pauses_and_snapshots_with_memory(home):
    Profile.save("walled", ProfileSpec(provider="gvisor"), client=home.client)
    options = options_of(variables_of(home))
    sandbox = e2b.Sandbox.create("walled", **options)
    pid = sandbox.commands.run("sleep 1000", background=True).pid
    snapshot = sandbox.create_snapshot()
    sandbox.pause()
    assert (
        Sandbox.get(sandbox.sandbox_id, client=home.client).last_seen.state == "paused (disk, with processes)"
    )
    for each in (sandbox.connect(), e2b.Sandbox.create(snapshot.snapshot_id, **options)):
        assert [process.pid for process in each.commands.list()] == [pid]
    e2b.Sandbox.delete_snapshot(snapshot.snapshot_id, **options)


def test_a_save_that_the_store_refuses_to_record_still_shows_and_is_recorded_later(monkeypatch):
    def refuse(_record):
        raise DiskFullError("The disk is full.")

    with new_world() as world:
        box, control = world.create(provider="gvisor"), world.control
        world.ask(box, "start", id="kept", command=["sleep", "999"], background=True)
        with monkeypatch.context() as patch:
            patch.setattr(control._store, "save", refuse)
            world.run(control._lifecycle.hibernate(control._registry.get(box)))
        assert (world.state(box), world.info(box).processes_kept) == (HIBERNATED, True)
        world.wait(1)
        assert [record.kept for record in control._store.load(SandboxRecord)] == ["disk"]

        world.exec(box, ["true"])
        with monkeypatch.context() as patch, pytest.raises(DiskFullError):
            patch.setattr(control._store, "save", refuse)
            world.run(control.snapshots.take(ME, box, None, memory=True))
        assert world.state(box) == HIBERNATED
        assert "sleep 999" in world.exec(box, ["ps", "-eo", "args="])
