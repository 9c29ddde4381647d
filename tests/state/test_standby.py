"""Two servers on one database. How soon one takes over is measured in benchmarks/state.py."""

import contextlib
import shutil
import signal
import socket
import subprocess

import pytest

from crannog import Image, Sandbox, Secret, Session, Snapshot, UnreachableError
from tests.rigs import oci
from tests.rigs.postgres import cluster, query
from tests.state.support import Relay, refusal, stand_by
from tests.support import PATIENCE, out

pytestmark = pytest.mark.slow


def test_each_machine_keeps_its_own_through_two_takeovers(machine, database, tmp_path):
    first, second = (machine(CRANNOG_DATABASE=database) for _ in range(2))
    admin = first.start().admin
    Secret.set("TOKEN", "its-value", readable=True, client=admin.client)
    admin.call("PUT", "/v1/profiles/ready", {"setup": ["echo made >/workspace/setup"]})
    sandbox = admin.create(name="mine", profile="ready")
    out(sandbox, "echo work >file")
    sandbox.snapshot("kept")
    archive = oci.image(oci.busybox()).layout(tmp_path / "layout")
    subprocess.run(["tar", "-cf", tmp_path / "image.tar", "-C", archive, "."], check=True)
    Image.load(tmp_path / "image.tar", "own:1", client=admin.client)
    process = sandbox.spawn("sleep 1000")
    session = Session.start("shell", name="talk", client=admin.client)
    session.send("echo said >file")

    assert "secrets key" in refusal(second) and not (second.state.path / "secrets.key").exists()
    (second.state.path / "secrets.key").write_text("0" * 64)
    assert "is not the secrets key" in refusal(second)
    twin = machine(CRANNOG_DATABASE=database)
    for name in ("secrets.key", "node", "store.postgres"):
        shutil.copy(first.state.path / name, twin.state.path)
    assert "is a copy" in refusal(twin)

    stand_by(second, first)
    first.stop(signal.SIGKILL)
    client = second.until_serving(admin.key).admin.client
    for use in (
        lambda: Sandbox.get("mine", client=client).exec("true"),
        lambda: Sandbox.create(snapshot="kept", client=client),
        lambda: Session.get("talk", client=client).sandbox(),
    ):
        with pytest.raises(UnreachableError, match="does not have"):
            use()
    assert not Image.list(client=client)
    fresh = Sandbox.create(profile="ready", secrets="TOKEN", client=client)
    assert out(fresh, "cat setup; echo $TOKEN") == "made\nits-value"
    assert len({(each.state.path / "authority.pem").read_bytes() for each in (first, second)}) == 1

    stand_by(first, second)
    second.stop()
    first.until_serving()
    assert out(sandbox, "cat file") == "work" and process.id in [each.id for each in sandbox.processes()]
    assert out(admin.create(snapshot=Snapshot.get("kept", client=admin.client)), "cat file") == "work"
    assert out(admin.create("own:1"), "echo hi") == "hi"
    assert session.send("cat file").text == "said\n"


def test_a_frozen_leader_is_replaced_and_then_does_nothing(machine, database):
    first, second = (machine(CRANNOG_DATABASE=database) for _ in range(2))
    sandbox = first.start().admin.create()
    stand_by(second, first)
    first.process.send_signal(signal.SIGSTOP)
    try:
        second.until_serving(first.admin.key)
        waiting = socket.create_connection(("127.0.0.1", int(first.url.rpartition(":")[2])))
        head = f"host: x\r\nauthorization: Bearer {first.admin.key}\r\n\r\n"
        waiting.sendall(f"DELETE /v1/sandboxes/{sandbox.id} HTTP/1.1\r\n{head}".encode())
    finally:
        first.process.send_signal(signal.SIGCONT)
    with waiting:
        assert first.process.wait(PATIENCE) == 75
    assert query(database, "SELECT status FROM sandboxes") == [("running",)]
    assert first.state.note(sandbox)


def test_a_leader_that_is_cut_off_silently_exits_and_is_replaced(machine, database):
    with contextlib.closing(Relay(cluster().port)) as relay:
        first = machine(CRANNOG_DATABASE=database.replace(f":{relay.target}/", f":{relay.port}/")).start()
        second = stand_by(machine(CRANNOG_DATABASE=database), first)
        relay.is_silent = True
        assert first.process.wait(PATIENCE) == 75
        assert out(second.until_serving(first.admin.key).admin.create(), "echo hi") == "hi"


def test_the_standby_outlasts_a_crash_of_the_database(machine, database):
    first = machine(CRANNOG_DATABASE=database).start()
    second = stand_by(machine(CRANNOG_DATABASE=database), first)
    member = first.admin.invite("ada")
    cluster().stop()
    try:
        assert first.process.wait(PATIENCE) == 75
    finally:
        cluster().start()
    assert second.until_serving(member.key).admin.name == "ada"
