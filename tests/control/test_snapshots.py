import io
import json
import os
import tarfile

import pytest

import crannog
from crannog import Snapshot
from crannog.control.snapshots.shared_layers import MAX_CHAIN
from tests.support import eventually, out

SHAPE = """
set -e
mkdir -p tree/empty; echo text > tree/file; chmod 4751 tree/file; ln tree/file tree/hard; ln -s file tree/link
mkfifo tree/pipe; touch -d '2001-02-03 04:05:06.789' tree/file; printf x > "tree/$(printf 'bad\\377')"
python -c "import os; os.setxattr('tree/file', 'user.note', b'\\xff\\0x')"
sudo rm /etc/profile; sudo rm -r /var/cache; sudo mv /etc/alternatives /etc/renamed
sudo rm -r /root/.bashrc /var/log; sudo mkdir /var/log; sudo touch /var/log/new
sudo chown 33:44 tree/empty 2>/dev/null || true
"""
DESCRIBE = """
find tree /var/log -printf '%p %y %m %U:%G %l\\n' | sort; stat -c '%h %y' tree/file; ls /etc/renamed | wc -l
python -c "import os; print(os.getxattr('tree/hard', 'user.note'))"
ls -d /etc/profile /var/cache /etc/alternatives 2>/dev/null; sudo id -u
"""


@pytest.fixture(autouse=True)
def no_snapshots_are_left(home):
    yield
    for item in (*home.sandboxes(), *Snapshot.list(client=home.client)):
        item.delete()
    assert own_layers(home) == []


def own_layers(home):
    return list(home.path.glob("layers/snap-*"))


def test_everything_about_files_survives_a_snapshot_and_a_trip_through_a_file(home, sandbox, tmp_path):
    out(sandbox, SHAPE)
    expected = sandbox.exec(DESCRIBE).stdout_bytes
    assert b"tree/file f 4751" in expected
    assert b"/etc/profile" not in expected
    home.cli("snapshot", sandbox.id, "shaped")
    sandbox.exec("rm -r tree")
    assert home.create(snapshot="shaped").exec(DESCRIBE).stdout_bytes == expected

    home.cli("snapshot", "export", "shaped", tmp_path / "saved.tar")
    assert "already" in home.cli("snapshot", "import", tmp_path / "saved.tar", check=False).stderr
    home.cli("snapshot", "rm", "shaped")
    home.cli("snapshot", "import", tmp_path / "saved.tar")
    assert [item["name"] for item in json.loads(home.cli("snapshot", "ls", "--json").stdout)] == ["shaped"]
    assert home.create(snapshot="shaped").exec(DESCRIBE).stdout_bytes == expected


def test_a_snapshot_of_a_busy_sandbox_is_of_one_instant(home, sandbox):
    script = """
import itertools, os
for number in itertools.count():
    for name in range(200):
        os.pwrite(file := os.open(str(name), os.O_CREAT | os.O_WRONLY), b"%09d" % number, 0), os.close(file)
    print(end="." * (number == 0), flush=True)
"""
    writer = sandbox.spawn(["python", "-c", script])
    next(writer.output())
    rounds = [
        int(text)
        for text in out(
            home.create(snapshot=sandbox.snapshot()), "for n in $(seq 0 199); do echo $(<$n); done"
        ).split()
    ]
    assert rounds == sorted(rounds, reverse=True)
    assert rounds[0] - rounds[-1] <= 1
    assert writer.info().exit_code is None


def test_starting_from_a_snapshot_copies_nothing_and_its_layer_lasts_while_used(home, sandbox):
    sandbox.files.write("big", data := os.urandom(5_000_000))
    sandbox.hibernate()
    snapshot = sandbox.snapshot()
    assert (sandbox.info().kept, snapshot.info.size // 1_000_000) == ("disk", 5)
    child = home.create(snapshot=snapshot)
    assert child.usage().live.disk_bytes < 1_000_000
    snapshot.delete()
    child.hibernate()
    assert child.files.read_bytes("big") == data
    assert len(own_layers(home)) == 1


def test_forks_are_apart_and_share_one_layer(home):
    parent = home.create(env={"A": "b"}, size="micro", name="parent")
    parent.files.write("file", "shared")
    forks = parent.fork(3)
    forks[0].files.write("file", "changed")
    assert [out(box, "cat file; echo -$A") for box in (*forks, parent)] == ["changed-b"] + ["shared-b"] * 3
    assert (len(own_layers(home)), forks[1].info().size.name, Snapshot.list(client=home.client)) == (
        1,
        "micro",
        [],
    )


def test_forks_get_a_copy_of_a_writable_host_directory(home, tmp_path):
    for name in ("work", "data"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
    (fork,) = home.create(mounts=[tmp_path / "work", f"{tmp_path}/data:/data:ro"]).fork()
    assert out(fork, "cat file /data/file; echo more >> file; touch new") == "workdata"
    assert [(path.name, path.read_text()) for path in (tmp_path / "work").iterdir()] == [("file", "work")]
    assert [mount.target for mount in fork.info().mounts] == ["/data"]


def test_a_fork_does_not_follow_a_link_swapped_in_for_a_shared_directory(home, tmp_path):
    for name in ("project/sub", "private"):
        (tmp_path / name).mkdir(parents=True)
    parent = home.create(mounts=[tmp_path / "project", f"{tmp_path}/project/sub:/tmp/sub"])
    (fork,) = parent.fork()
    assert out(fork, "stat -c %a /tmp") == "1777"
    out(parent, f"mv sub aside; ln -s {tmp_path}/private sub")
    with pytest.raises(crannog.FileError, match="symbolic links"):
        parent.fork()
    assert len(home.sandboxes()) == 2


def test_a_sparse_file_neither_fills_the_disk_nor_stalls_a_diff(home, tmp_path):
    sandbox = home.create(mounts=tmp_path, size=crannog.Size(disk="32M"))
    out(sandbox, "truncate -s 1T shared /tmp/own")
    with pytest.raises(crannog.FileError, match="larger than the sandbox's disk"):
        sandbox.fork()
    snapshot = sandbox.snapshot()
    out(sandbox, "printf x | dd of=/tmp/own bs=1 seek=900G conv=notrunc")
    assert sandbox.diff(snapshot) == [crannog.Change("modified", "/tmp/own")]
    with pytest.raises(crannog.FileError, match="holes"):
        snapshot.export(tmp_path / "never")
    assert [path.name for path in tmp_path.iterdir()] == ["shared"]


@pytest.mark.repetitive
def test_chains_stay_shallow_and_what_was_deleted_stays_deleted(home, sandbox):
    sandbox.exec("sudo rm /etc/profile")
    for number in range(MAX_CHAIN + 3):
        out(sandbox, f"echo {number} >> log; rm -f only-*; touch only-{number}")
        (child,), _ = sandbox.fork(), sandbox.delete()
        sandbox = child
    assert out(sandbox, "wc -l < log; ls only-* /etc/profile 2>/dev/null; sudo true").split() == [
        "15",
        "only-14",
    ]
    assert out(sandbox, "grep -m1 ' / ' /proc/mounts").count("layers/") <= MAX_CHAIN
    eventually(lambda: len(own_layers(home)) < MAX_CHAIN)


def test_diff_lists_changes_since_the_start_or_a_snapshot(home, sandbox):
    sandbox.exec("mkdir d; echo one | tee d/{a,b,c}; sudo rm /etc/profile; sudo touch /etc/hosts")
    sandbox.exec("echo x >> ~/.bashrc; ln -s /etc link")
    assert home.cli("diff", sandbox.id).stdout.splitlines() == [
        "D /etc/profile",
        "M /home/user/.bashrc",
        *(f"A /workspace/{name}" for name in ("d", "d/a", "d/b", "d/c", "link")),
    ]
    snapshot = sandbox.snapshot()
    assert sandbox.diff(snapshot) == []
    sandbox.exec("cp -p d/a t; echo two > d/a; touch -r t d/a; rm t d/b; chmod 600 d/c")
    assert [(change.kind, change.path[11:]) for change in sandbox.diff(snapshot)] == [
        ("modified", "d/a"),
        ("deleted", "d/b"),
        ("modified", "d/c"),
    ]


def snapshot_file(path, manifest, *names):
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as tar:
        for name, content in (
            (".crannog-snapshot.json", json.dumps(manifest).encode()),
            *((name, b"x" * 2000) for name in names),
        ):
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return path


def test_a_bad_file_is_refused_and_leaves_nothing(home, tmp_path):
    (tmp_path / "text").write_text("hello")
    short = snapshot_file(tmp_path / "short", {"format": 1}, "file")
    os.truncate(short, 2000)
    for path, words in [
        (tmp_path / "text", "not a Crannog snapshot"),
        (short, "too early"),
        (snapshot_file(tmp_path / "new", {"format": 99}), "newer"),
        (snapshot_file(tmp_path / "other", {"format": 1, "distribution": "plan9 4"}), "plan9 4"),
        (snapshot_file(tmp_path / "out", {"format": 1}, "../../planted"), "outside"),
    ]:
        with pytest.raises(crannog.CrannogError, match=words):
            Snapshot.load(path, client=home.client)
    assert Snapshot.list(client=home.client) == []
    with pytest.raises(crannog.SnapshotNotFoundError, match="ghost"):
        home.create(snapshot="ghost")


def test_a_read_only_directory_is_captured(sandbox):
    out(sandbox, "mkdir cache && echo kept >cache/file && chmod 555 cache")
    assert out(sandbox.fork()[0], "cat cache/file; stat -c %a cache") == "kept\n555"
