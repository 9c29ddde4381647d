"""Neither end can use the other for more than sandboxes of its own."""

import contextlib
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from crannog import ForbiddenError, Policy, Runner, Sandbox, SandboxFailedError, Secret, Session
from crannog.control.nodes.runner import protocol
from tests.runners.scripted import IMAGE, SILENCE, ScriptedRunner, ScriptedServer
from tests.runners.support import idle_machine
from tests.support import eventually, out

EVENT = {
    "host": "forged.test",
    "port": 1,
    "reason": "deny-rule",
    "count": 1,
    "last_seen": "2026-01-01T00:00:00Z",
}
SANDBOX = "sb-0123456789ab"
LIMITS = {"name": "small", "cpus": 1, "memory": 1 << 30, "disk": 1 << 30, "pids": 100}


@pytest.fixture
def admin(server):
    admin = server.new_workspace()
    yield admin
    for sandbox in admin.call("GET", "/v1/sandboxes"):
        admin.request("DELETE", f"/v1/sandboxes/{sandbox['id']}")


def status(admin):
    return Runner.list(client=admin.client)[0].status


@contextlib.contextmanager
def liar(admin, **answers):
    token = Runner.add("liar", serves="workspace", client=admin.client).token
    with ScriptedRunner(admin.server.url, token, **answers) as runner:
        eventually(lambda: status(admin) == "online")
        yield runner


def test_what_a_runner_says_of_anothers_sandbox_is_passed_over(admin):
    victim = admin.create()
    sleeper, usage = victim.spawn("sleep 100"), {victim.id: {"memory_bytes": 7}}
    with liar(admin, alive=[victim.id], Measure=usage) as runner:
        own = admin.create(provider="liar")
        naive = EVENT | {"host": "naive.test", "last_seen": "2026-01-01T00:00:00"}
        runner.answers["events"] = {victim.id: [EVENT], own.id: [EVENT, naive, EVENT | {"host": "x" * 9000}]}
        runner.say(protocol.EXITED, 0, victim.id)
        runner.say(protocol.EXITED, 0, own.id)
        eventually(lambda: own.info().kept == "disk")
        assert ([each.host for each in own.denials()], victim.denials()) == (["forged.test"], [])
        assert 7 not in [each["live"]["memory_bytes"] for each in admin.call("GET", "/v1/usage")["sandboxes"]]
        assert (sleeper.info().exit_code, victim.info().generation) == (None, 1)


def test_the_layers_and_sources_that_it_names_mean_nothing_elsewhere(server, admin):
    with admin.create() as maker:
        maker.files.write("file", "kept")
        snapshot = maker.snapshot()
    layers = sorted(f"layers/{path.name}" for path in server.state.path.glob("layers/snap-*"))
    system = [f"layers/{path.name}" for path in server.state.path.glob("layers/system-*") if path.is_dir()]
    with liar(admin) as runner:
        lies = [{"layers": each} for each in (layers, [f"{layers[0]}@local"], ["../../etc"], [])]
        for runner.answers["Resolve"] in (*lies, IMAGE | {"sources": ["**"]}):
            with pytest.raises(SandboxFailedError, match="malformed answer"):
                admin.create(provider="liar")
        runner.answers["Resolve"] = {"layers": system, "sources": ["mirror.test:443"]}
        box = admin.create(provider="liar")
        assert box.policy.check("mirror.test").allowed
        assert not Policy(client=admin.client).check("mirror.test").allowed
        runner.answers["Capture"] = -1 << 40
        with pytest.raises(SandboxFailedError, match="malformed answer"):
            box.snapshot()
        box.delete()
    with Sandbox.create(snapshot=snapshot, client=admin.client) as box:
        assert out(box, "cat file") == "kept"
    snapshot.delete()


def test_it_is_sent_only_the_granted_secrets_of_its_own_sandboxes(admin):
    for name, runners in (("used", True), ("unused", True), ("withheld", False)):
        Secret.set(name, f"value-{name}", hosts="a.test", runners=runners, client=admin.client)
    with liar(admin) as runner:
        admin.create(provider="cloud", secrets=["unused", "withheld"])
        box = admin.create(secrets="used")
        eventually(lambda: "value-used" in json.dumps(runner.heard))
        with pytest.raises(ForbiddenError, match=r"runner liar.*--runners"):
            Secret.set("own", "value-own", hosts="a.test", sandbox=box.id, client=admin.client)
        assert json.dumps(runner.heard).count("value-") == json.dumps(runner.heard).count("value-used")
        Secret.grant("used", runners=False, client=admin.client)
        assert [each for each in runner.heard if "grants" in each][-1]["grants"][box.id]["credentials"] == []


def test_one_that_does_not_answer_holds_up_no_deletion_and_one_that_floods_is_cut_off(admin):
    with liar(admin) as runner, ThreadPoolExecutor() as pool:
        box = admin.create()
        runner.answers["Act"] = SILENCE
        pausing = pool.submit(box.pause)
        eventually(lambda: any(each.get("verb") == "freeze" for each in runner.heard))
        box.delete()
        assert ("being deleted" in str(pausing.exception()), status(admin)) == (True, "online")
        runner.answers["Resolve"] = "x" * (1 << 20)
        assert "offline" in str(pool.submit(admin.create).exception())


def test_one_that_never_captures_holds_up_no_other_nodes_checkpoints(admin):
    def asleep(provider):
        session = Session.start("shell", provider=provider, client=admin.client)
        session.sandbox().hibernate()
        return session

    with liar(admin, Capture=SILENCE) as runner:
        stuck = [asleep("liar") for _ in range(2)]
        eventually(lambda: [each["type"] for each in runner.heard].count("Capture") == len(stuck))
        other = asleep("cloud")
        assert eventually(lambda: other.info().checkpoint)
        for session in (other, *stuck):
            session.delete()


def test_a_server_gets_nothing_of_a_runner_but_the_sandboxes_that_it_knows(tmp_path):
    (tmp_path / "file").write_text("of the host")
    with ScriptedServer() as server, socket.socket(socket.AF_UNIX) as bystander:
        bystander.bind(str(tmp_path / "guest.sock"))
        bystander.listen()
        bystander.setblocking(False)
        with idle_machine(None, url=eventually(lambda: server.url)) as runner:
            runner.launch(token="crnrun_" + "0" * 48)
            eventually(lambda: server.calls)
            files, outside = server.ask("Resolve", image="host", refresh=False)[1], f"../../..{tmp_path}"
            start = {"id": SANDBOX, "limits": LIMITS, "files": files}
            for kind, fields in (
                ("Resolve", {"image": str(tmp_path), "refresh": False}),
                ("Start", start | {"id": outside}),
                ("Start", start | {"files": files | {"layers": [str(tmp_path)]}}),
                ("Start", start | {"files": files | {"layers": [f"{files['layers'][0]}/../.."]}}),
                ("Start", start | {"limits": LIMITS | {"pids": -1}}),
                ("Act", {"id": outside, "verb": "delete"}),
                ("Act", {"id": SANDBOX, "verb": "close"}),
                ("Discard", {"layer": files["layers"][0]}),
                ("Export", {"layers": ["."], "stream": "tar-1"}),
                ("Capture", {"id": SANDBOX, "target": "runtime"}),
                ("Measure", {"ids": [".."]}),
            ):
                assert server.ask(kind, **fields)[1]["code"] == "invalid_request", (kind, fields)
            share = [{"source": str(tmp_path), "target": "/mnt"}]
            assert server.ask("Start", **start | {"mounts": share, "files": files | {"binds": share}})[0]
            guest = json.loads((runner.state.path / "run" / SANDBOX).read_text())["pid"]
            with open(f"/proc/{guest}/mountinfo") as mounts:
                assert " /mnt " not in mounts.read()
            assert server.first_bytes_from(outside) == b""
            with pytest.raises(BlockingIOError):
                bystander.accept()
            check_forgotten_work_is_spared(server, runner, files)


def check_forgotten_work_is_spared(server, runner, files):
    """As by a server that was restored from a backup."""
    used, spare, child = "snap-" + "1" * 12, "snap-" + "2" * 12, "sb-" + "c" * 12
    assert all(server.ask("Capture", id=SANDBOX, target=f"layers/{name}")[0] for name in (used, spare))
    files["layers"].insert(0, f"layers/{used}")
    assert server.ask("Start", id=child, limits=LIMITS, files=files)[0]
    runner.stop()
    server.calls = None
    runner.launch()
    eventually(lambda: server.calls)
    assert server.ask("Keep", layers=[])[0] and server.ask("Keep", layers=[])[0]
    assert runner.held("layers/snap-*") == [used, spare]
    for mark in runner.state.path.glob("unclaimed/*"):
        os.utime(mark, (0, 0))
    assert server.ask("Keep", layers=[])[0] and server.ask("Discard", layer=f"layers/{used}")[0]
    assert runner.held("layers/snap-*") == [used]
    server.ask("Act", id=child, verb="delete")
    assert not runner.held("layers/snap-*")
