import os

import pytest

from crannog import Profile, Sandbox, Snapshot
from tests.contract import Contract, Place
from tests.server.ssh_support import OpenSsh
from tests.server.visiting import curl, serving, visit
from tests.support import eventually, out


class TestRunner(Contract):
    @pytest.fixture
    def place(self, runner):
        return Place(runner.admin.client, runner.name, {})

    def fetch(self, port, path):
        return curl("-L", "-b", "", f"{port.url}/{path}")


def test_ssh_and_previews(runner, tmp_path):
    admin, server = runner.admin, runner.admin.server
    box = serving(admin, provider=runner.name)
    env = server.client_env | {"CRANNOG_HOME": str(tmp_path / "home")}
    server.state.cli("login", server.url, input=admin.key, env=env)
    server.state.cli("--cloud", "ssh", "--setup", "--config", tmp_path / "config", env=env)
    blob = os.urandom(3 << 20)
    assert OpenSsh(box, tmp_path / "config").ssh("cat", input=blob, text=False).stdout == blob
    preview = admin.call("POST", f"/v1/sandboxes/{box.id}/ports", {"port": 8000, "public": True})
    box.hibernate()
    assert visit(server, preview["url"]).status == 200


def test_a_snapshot_is_compared_exported_and_collected(runner, tmp_path):
    client, box = runner.admin.client, runner.create()
    box.files.write("file", "made on the runner")
    assert "/workspace/file" in [change.path for change in box.diff()]
    assert runner.admin.call("GET", f"/v1/usage?sandbox={box.id}")["sandboxes"][0]["live"]["memory_bytes"]
    snapshot = box.snapshot()
    snapshot.export(tmp_path / "saved")
    copy = Snapshot.load(tmp_path / "saved", client=client)
    with Sandbox.create(snapshot=copy, client=client) as near:
        assert (out(near, "cat file"), near.info().provider) == ("made on the runner", "native")
    assert runner.held("layers/snap-*")
    for each in (snapshot, copy, box):
        each.delete()
    eventually(lambda: not runner.held("layers/snap-*") and not runner.held("sandboxes/sb-*"))


def test_a_piece_of_work_follows_its_profile(runner):
    client = runner.admin.client
    Profile.create("app", provider=runner.name, setup="echo old >~/tool", client=client)
    box = Sandbox.create(profile="app", key="work", client=client)
    box.files.write("mine", "kept")
    runner.admin.call("PUT", "/v1/profiles/app", {"provider": runner.name, "setup": ["echo new >~/tool"]})
    assert out(box, "cat ~/tool mine") == "new\nkept"
    box.delete()
    Profile.delete("app", client=client)
    for snapshot in Snapshot.list(client=client):
        snapshot.delete()
