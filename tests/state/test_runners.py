"""Runners through a takeover, and snapshots between them and the server."""

import contextlib
import signal

import pytest

from crannog import Client, ConflictError, Runner, Sandbox, Session, Snapshot, UnsupportedError
from tests.rigs.s3 import running_s3
from tests.runners.support import idle_machine, running_runner
from tests.state.support import Relay, stand_by
from tests.support import eventually, out

pytestmark = pytest.mark.slow

COUNT = "seq 3; until [ -e go ]; do sleep 0.05; done; seq 4 6"


def port_of(server):
    return int(server.url.rpartition(":")[2])


def test_a_runners_sandbox_and_its_command_outlive_a_takeover(machine, database):
    first, second = (machine(CRANNOG_DATABASE=database) for _ in range(2))
    admin = first.start().admin
    with (
        contextlib.closing(Relay(port_of(first))) as balancer,
        running_runner(admin, url=(url := f"http://127.0.0.1:{balancer.port}")) as runner,
    ):
        sandbox = Sandbox.create(provider=runner.name, client=Client(url, admin.key))
        events = iter(sandbox.exec_stream(COUNT))
        output = next(events).data
        stand_by(second, first)
        first.stop(signal.SIGKILL)
        balancer.target = port_of(second.until_serving(admin.key))
        out(sandbox, "touch go")
        output += "".join(event.data for event in events if event.type == "stdout")
        assert output.split() == list("123456") and sandbox.info().generation == 1


def test_a_snapshot_crosses_when_a_provider_is_named_and_a_session_never_does(machine):
    admin = (server := machine().start()).admin
    client = admin.client
    with running_runner(admin) as runner:
        for source, target in (("cloud", runner.name), (runner.name, "cloud")):
            out(sandbox := admin.create(provider=source), f"echo {source} >file")
            sandbox.snapshot(source)
            for _ in range(2):
                with admin.create(snapshot=source, provider=target) as copy:
                    assert out(copy, "cat file") == source
            sandbox.delete()
        assert len(runner.held("layers/snap-*")) == len(list(server.state.path.glob("layers/snap-*"))) == 2
        Snapshot.get("cloud", client=client).delete()
        eventually(lambda: len(runner.held("layers/snap-*")) == 1)

        session = Session.start("shell", client=client)
        session.send("true")
        session.checkpoint()
        Runner.delete(runner.name, force=True, client=client)
        with pytest.raises(ConflictError, match="never moves"):
            session.sandbox()
        with pytest.raises(UnsupportedError, match="auto"):
            admin.create(snapshot=runner.name)
        assert out(admin.create(snapshot=runner.name, provider="cloud"), "cat file") == runner.name


def test_a_session_on_a_runner_with_a_new_disk_goes_on_from_the_bucket(machine):
    with running_s3() as s3:
        admin = machine(**s3.env).start("--storage", s3.new_bucket()[1]).admin
        with running_runner(admin) as runner, idle_machine(admin) as successor:
            session = Session.start("shell", client=admin.client)
            session.send("echo work >file")
            session.checkpoint()
            admin.cli("runner", "revoke", runner.name)
            runner.process.wait()
            successor.start(token=admin.call("POST", "/v1/runners/office/rotate")["token"])
            assert out(session.sandbox(), "cat file") == "work"
            assert session.info().provider == runner.name


def test_auto_takes_no_snapshot_of_a_lost_machine_to_a_runner(machine, database):
    with running_s3() as s3:
        url = s3.new_bucket()[1]
        first, second = (machine("--storage", url, CRANNOG_DATABASE=database, **s3.env) for _ in range(2))
        admin = first.start().admin
        with admin.create() as sandbox:
            out(sandbox, "echo work >file")
            sandbox.snapshot("ready")
        eventually(lambda: admin.call("GET", "/v1/snapshots/ready")["stored"])
        stand_by(second, first)
        first.stop()
        admin = second.until_serving(admin.key).admin
        with running_runner(admin):
            copy = admin.create(snapshot="ready")
            assert (copy.info().provider, out(copy, "cat file")) == ("native", "work")
