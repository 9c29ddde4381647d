"""Processes that go on after hibernation, and in snapshots and forks, on real gVisor sandboxes."""

import concurrent.futures
import urllib.request
from pathlib import Path

import acp
import e2b
import pytest

from crannog import (
    ConflictError,
    Profile,
    ProfileSpec,
    Sandbox,
    Service,
    UnsupportedError,
)
from tests.agents.support import GATE, add_parrot, reply, start
from tests.e2b.conftest import options_of, variables_of
from tests.support import eventually, out

PARROT_NEEDS = [
    "acp",
    "pydantic",
    "pydantic_core",
    "annotated_types",
    "typing_inspection",
    "typing_extensions.py",
]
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


def counting(home, **options):
    services = (Service("counter", ["python", "-ISc", COUNTER], 8000),)
    Profile.save("counting", ProfileSpec(services=services), client=home.client)
    return home.create(profile="counting", provider="gvisor", **options)


def spoil(home, place):
    max(home.glob(f"{place}/saved/*"), key=lambda path: path.stat().st_size).write_bytes(b"spoilt")


def test_processes_go_on_after_hibernation_and_a_stop_of_the_daemon(home, caplog):
    sandbox = counting(home, allow=["site.test"])
    sandbox.spawn("echo once >>spawns; exec sleep 1000", restart=True)
    address, first = out(sandbox, "getent ahostsv4 site.test"), count(sandbox)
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

    sandbox.hibernate()
    sandbox.hibernate(memory=False)
    assert not sandbox.last_seen.processes_kept and sandbox.exec("true").restarted
    assert out(sandbox, "cat starts") == "once\nonce"


def test_forks_and_snapshots_clone_processes_and_a_command_goes_on_meanwhile(home):
    parent = counting(home, size="micro", allow=["*.test"])
    out(parent, "getent ahostsv4 other.test")
    address, first = out(parent, "getent ahostsv4 site.test"), count(parent)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        command = pool.submit(parent.exec, f"echo before; {GATE}")
        eventually(lambda: parent.exec("test -e runs").success)
        forks, snapshot = parent.fork(2), parent.snapshot(memory=True)
        out(parent, "touch open")
        assert command.result().stdout == "before\nthrough\n"
    clones = [*forks, home.create(snapshot=snapshot)]
    assert [count(each) for each in (parent, *clones)] == [first + 1] * 4
    assert all(each.last_seen.processes_kept and out(each, "cat starts") == "once" for each in clones)
    assert out(forks[0], "getent ahostsv4 site.test") == address

    for options, need in (({"provider": "native"}, "provider gvisor"), ({"size": "small"}, "size")):
        with pytest.raises(UnsupportedError, match=f"need the {need}"):
            home.create(snapshot=snapshot, **options)
    plain = home.create(snapshot=snapshot, files_only=True, provider="native")
    assert (plain.last_seen.provider, plain.processes(), out(plain, "cat runs")) == ("native", [], "ran")
    snapshot.delete()
    for sandbox in home.sandboxes():
        sandbox.delete()
    eventually(lambda: not list(home.path.glob("layers/snap-*")))


def test_a_restore_that_fails_falls_back_to_the_files_and_says_so(home, caplog):
    sandbox = counting(home)
    sandbox.hibernate()
    spoil(home.path, f"sandboxes/{sandbox.id}/memory")
    done = home.cli("exec", sandbox.id, "--", "cat", "starts")
    assert done.stdout == "once\nonce\n" and "could not be restored" in done.stderr
    assert not sandbox.info().processes_kept and "could not be restored" in sandbox.last_seen.processes_lost

    snapshot = sandbox.snapshot(memory=True)
    spoil(home.path, "layers/snap-*")
    clone = home.create(snapshot=snapshot)
    assert "could not be restored" in caplog.text and out(clone, "cat starts") == "once\nonce\nonce"
    snapshot.delete()


def test_what_cannot_keep_memory_refuses_it_by_name(home):
    native = home.create()
    for attempt in (native.snapshot, native.fork, native.hibernate):
        with pytest.raises(UnsupportedError, match="native lacks the capability memory"):
            attempt(memory=True)


@pytest.mark.slow
def test_the_interpreter_keeps_its_variables(home):
    home.create().run_code("")  # The kernel's packages are installed once, which is quicker here.
    sandbox = home.create(provider="gvisor")
    sandbox.run_code("secret = 41")
    sandbox.hibernate()
    for each in (*sandbox.fork(), sandbox):
        result = each.run_code("secret + 1")
        assert (result.text, result.restarted) == ("42", False)


def test_an_agent_and_its_turn_go_on(home):
    add_parrot(home.client, continues="none")
    session = start(home, "parrot", provider="gvisor", mounts=())
    sandbox = session.sandbox()
    files, packages = sandbox.files.as_user("root"), Path(acp.__file__).parent.parent
    files.upload(Path(__file__).parents[1] / "agents/parrot.py", "/mnt/tests/parrot.py")
    for name in PARROT_NEEDS:
        files.upload(packages / name, f"/mnt/packages/{name}")
    turn = session.send(f"run {GATE}", wait=False)
    eventually(lambda: sandbox.exec("test -e runs").success)
    with pytest.raises(ConflictError, match="must not run twice"):
        sandbox.fork(memory=True)
    sandbox.hibernate()
    out(sandbox, "true")
    home.cli("daemon", "stop")
    home.start()
    out(sandbox, "touch open")
    assert reply(session, "recall") == f"run {GATE};"
    assert session.turn(turn.number).text.endswith("through\n") and out(sandbox, "cat runs") == "ran"
    assert sum(each.id.startswith("agent-") for each in sandbox.processes()) == 1
    session.delete()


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
