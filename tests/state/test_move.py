"""`crannog move`, between a local daemon and a server."""

import pytest
from click.testing import CliRunner

from crannog import ConflictError, Sandbox, Size, Snapshot
from crannog.cli.providers import move as moving
from crannog.model.network import NetworkPolicy
from tests.server.support import running_server
from tests.support import out


@pytest.fixture(scope="module")
def server():
    with running_server() as server:
        yield server


def signed_in(home, caller):
    return home.env | {"CRANNOG_URL": caller.server.url, "CRANNOG_API_KEY": caller.key}


def test_a_sandbox_goes_there_and_back(home, server, tmp_path):
    member = server.admin.invite("ada")
    env, size = signed_in(home, member), Size(cpus=1, memory="512M")
    source = home.create(name="web", env={"A": "b"}, size=size, key="k", mounts=[f"{tmp_path}:/mnt"])
    source.policy.set_preset("deny-all")
    source.policy.deny("other.test")
    out(source, "echo work >file; sudo sh -c 'echo root >/etc/mine'")
    done = home.cli("move", "web", "--to", "cloud", env=env)
    assert f"the host directory {tmp_path}" in done.stderr and "secrets" in done.stderr
    assert not home.sandboxes()
    there = Sandbox.get("web", client=member.client)
    assert there.id == done.stdout.strip() and there.info().size == source.last_seen.size
    assert there.info().network == NetworkPolicy("deny-all", deny=("other.test",))
    out(there, "echo more >>file")

    home.cli("move", "web", "--to", "local", env=env)
    [back] = home.sandboxes()
    assert out(back, "cat file /etc/mine; stat -c %U /etc/mine; echo $A").split() == [
        "work",
        "more",
        "root",
        "root",
        "b",
    ]
    assert back.info().key == "k" and there.info().status == "destroyed"
    assert not Snapshot.list(client=member.client)
    assert not [each for each in Snapshot.list(client=home.client) if each.name.startswith("move-")]


def test_a_taken_name_stops_nothing(home, server):
    admin = server.new_workspace()
    source, _ = home.create(name="web"), admin.create(name="web")
    refused = home.cli("move", "web", "--to", "cloud", env=signed_in(home, admin), check=False)
    assert "has that name" in refused.stderr and source.info().status == "running"
    home.cli("move", "web", "--to", "cloud", "--name", "other", "--keep", env=signed_in(home, admin))
    assert source.info().kept == "disk" and Sandbox.get("other", client=admin.client)


@pytest.mark.parametrize(("owner", "step"), [(Snapshot, "export"), (Snapshot, "load"), (Sandbox, "create")])
def test_nothing_is_lost_to_a_cut_or_a_write_after_any_step(home, server, monkeypatch, owner, step):
    admin = server.new_workspace()
    sources, real = [home.create(name=name) for name in ("cut", "written")], getattr(owner, step)

    def interrupted(name, afterwards):
        def then(*arguments, **options):
            result = real(*arguments, **options)
            afterwards()
            return result

        with monkeypatch.context() as patch:
            patch.setattr(owner, step, then)
            patch.setattr(moving._Journey, "_drop_parcels", lambda _: None)  # As if it had been killed.
            return CliRunner().invoke(moving.move, [name, "--to", "cloud"], env=signed_in(home, admin))

    out(sources[0], "echo work >file")
    assert isinstance(interrupted("cut", lambda: 1 / 0).exception, ZeroDivisionError)
    assert sources[0].info().kept == "disk"
    home.cli("move", "cut", "--to", "cloud", env=signed_in(home, admin))
    assert out(Sandbox.get("cut", client=admin.client), "cat file") == "work"
    assert sources[0].info().status == "destroyed" and not Snapshot.list(client=admin.client)

    def write():
        out(sources[1], "echo late >file")
        sources[1].hibernate()

    assert isinstance(interrupted("written", write).exception, ConflictError)
    assert out(sources[1], "cat file") == "late"
    for snapshot in Snapshot.list(client=home.client):
        if snapshot.name.startswith("move-"):
            snapshot.delete()


def test_between_distributions_the_work_goes_and_the_source_stays(home, machine, tmp_path):
    patch = "import platform; platform.freedesktop_os_release = lambda: {'ID': 'another'}"
    (tmp_path / "sitecustomize.py").write_text(patch)
    admin = machine(PYTHONPATH=str(tmp_path)).start().admin
    source = home.create(name="web")
    out(source, "echo work >file; echo mine >~/.rc; sudo sh -c 'umask 77; echo private >rooted'")
    done = home.cli("move", "web", "--to", "cloud", env=signed_in(home, admin))
    assert "is kept" in done.stderr and source.info().kept == "disk"
    assert out(Sandbox.get("web", client=admin.client), "cat file ~/.rc rooted") == "work\nmine\nprivate"
