"""Backups of a server, and what a restore makes of them."""

import asyncio
import contextlib
import io
import os
import shutil
import stat
import types
from pathlib import Path

import pytest

from crannog import Image, Sandbox
from crannog.control.backups import backup_format
from crannog.guest.linux import birth_of
from crannog.model.errors import InvalidRequestError, UnsupportedError
from crannog.store.blobs import BLOBS, DirectoryBlobs
from tests.rigs.oci import busybox, entry, image, layer
from tests.server.support import Caller, Server, running_server
from tests.support import eventually, out, temporary_home

ODD_FILES = r"""
set -e
rm /etc/profile && rm -r /var/cache && mkdir /var/cache && mv /srv /served && rm -r /etc/alternatives
mkdir /etc/alternatives && cd /workspace
echo one >file && ln file hard && ln -s /etc/shadow link && mkfifo pipe && echo odd >"$(printf 'a\n\377')"
truncate -s 1T sparse && echo end >>sparse && touch -d '2001-02-03 04:05:06.789' file
cp /bin/true setuid && chown 1234:4321 setuid && chmod 4711 setuid && mkdir -m 0 closed
python3 -c "
import os, socket
os.setxattr('file', 'user.note', b'\0\377')
socket.socket(socket.AF_UNIX).bind('socket')
for _ in range(100): os.mkdir('d' * 100), os.chdir('d' * 100)
open('deep', 'w').write('beyond any path')"
"""
# Homes share the image by hard links, so only the workspace's are counted.
LISTING = r"""
find /workspace /etc /var /served -xdev -printf '%p %y %m %U:%G %T@ %l' \
    \( -type d -o -printf ' %s' -path '/workspace/*' -printf ' %n' , -true \) -printf '\n' | sort | cat -v
ls /; cat file; tail -c 4 sparse; find . -name deep -execdir cat {} +
python3 -c "import os; print(os.getxattr('hard', 'user.note'))"
"""
RECORDS = ("members", "secrets", "policy", "profiles", "images", "snapshots")
# The two files differ by at most one at any instant.
COUNTING = "i=0; while :; do i=$((i+1)); for f in a z; do echo $i >>$f; done; sleep 0.001; done"


@contextlib.contextmanager
def restored(file, **settings):
    with temporary_home(**settings) as state:
        server = Server(state, [])
        server.notice = state.cli(
            "backup", "restore", file, "--state", state.path, env=server.client_env
        ).stderr
        server.start()
        try:
            yield server
        finally:
            server.stop()


def locally(server, *arguments, **options):
    return server.state.cli("backup", *arguments, env=server.client_env, **options)


def files_of(sandbox):
    return out(sandbox, LISTING, user="root")


def secret_in(caller, name):
    return out(Sandbox.get(name, client=caller.client), "echo $TOKEN")


def small_image(admin, scratch):
    """Much quicker to back up than the host's toolchains."""
    layout = image(busybox(), layer(entry("from-image", "kept"))).layout(scratch / "app")
    Image.load(shutil.make_archive(layout, "tar", layout), "app:1", client=admin.client)
    return "app:1"


def with_a_secret(admin, name, image=None):
    admin.call("PUT", "/v1/secrets/TOKEN", {"value": "a-value", "readable": True})
    return admin.create(image, name=name, secrets=["TOKEN"])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A server with one of everything, which goes on running, and a backup of it."""
    scratch = tmp_path_factory.mktemp("backup")
    with running_server() as server:
        admin = server.new_workspace()
        member = admin.invite("ada")
        admin.call("PATCH", "/v1/policy", {"allow": ["site.test"]})
        admin.call("PUT", "/v1/profiles/ours", {})
        saved = admin.create(small_image(admin, scratch), name="saved")
        saved.exec("echo saved >note && rm /from-image", user="root")
        saved.snapshot("base")
        saved.hibernate()
        odd = with_a_secret(admin, "odd")
        out(odd, ODD_FILES, user="root")
        counting = admin.create(name="counting")
        counting.spawn(COUNTING)
        eventually(lambda: counting.exec("test -s z").success)
        done = server.admin.cli("backup", scratch / "file")
        yield types.SimpleNamespace(
            server=server, admin=admin, member=member, odd=odd, file=scratch / "file", notice=done.stderr
        )


def test_a_restore_beside_the_original_has_everything_and_leaves_it_alone(original):
    with restored(original.file) as server:
        admin = Caller(server, original.admin.key)
        states = {each["name"]: each["kept"] for each in admin.call("GET", "/v1/sandboxes")}
        assert states == {"saved": "disk", "odd": "disk", "counting": "disk"}
        assert Caller(server, original.member.key).name == "ada"
        for kind in RECORDS:
            assert admin.call("GET", f"/v1/{kind}") == original.admin.call("GET", f"/v1/{kind}") != []
        assert "take_snapshot" in [each["action"] for each in admin.call("GET", "/v1/audit")]
        assert secret_in(admin, "odd") == "a-value"
        files = files_of(Sandbox.get("odd", client=admin.client))
        assert files == files_of(original.odd)
        assert "/workspace/setuid f 4711 1234:4321" in files
        assert "beyond any path" in files
        assert out(admin.create("app:1"), "cat /from-image") == "kept"
        assert out(admin.create(snapshot="base"), "cat note; test ! -e /from-image") == "saved"
        first, last = map(int, out(Sandbox.get("counting", client=admin.client), "tail -qn1 a z").split())
        assert first - last in (0, 1)
    counting = Sandbox.get("counting", client=original.admin.client)
    assert counting.info().generation == 1
    eventually(lambda: int(out(counting, "tail -n1 z")) > first)
    counting.delete()


def test_a_backup_is_private_audited_and_only_for_who_runs_the_server(original):
    assert stat.S_IMODE(original.file.stat().st_mode) == 0o600
    assert "keys to all secrets" in original.notice
    assert "create_backup" in [each["action"] for each in original.server.admin.call("GET", "/v1/audit")]
    before = original.file.stat().st_ino
    assert "server.manage" in original.admin.cli("backup", original.file, check=False).stderr
    assert original.file.stat().st_ino == before


def test_a_running_server_is_backed_up_on_its_machine_with_no_key(original, tmp_path):
    locally(original.server, "create", tmp_path / "file", "--state", original.server.state.path)
    with (tmp_path / "file").open("rb") as file:
        reader = backup_format.Reader(file)
        sizes = {getattr(part, "id", ""): sum(map(len, reader.content())) for part in reader.headings()}
    assert sizes[original.odd.id]


@pytest.mark.parametrize("damage", ["cut short", "altered"])
def test_a_damaged_backup_restores_nothing(original, tmp_path, damage):
    shutil.copy(original.file, file := tmp_path / "file")
    with file.open("r+b") as content:
        byte = os.pread(content.fileno(), 1, position := file.stat().st_size // 8)[0]
        if damage == "altered":
            os.pwrite(content.fileno(), bytes([byte ^ 1]), position)
        else:
            content.truncate(position)
    done = locally(original.server, "restore", file, "--state", tmp_path / "new", check=False)
    assert (done.returncode, damage in done.stderr, os.listdir(tmp_path)) == (1, True, ["file"])


def test_a_directory_in_use_is_not_restored_into(original):
    done = locally(
        original.server, "restore", original.file, "--state", original.server.state.path, check=False
    )
    assert "is not empty" in done.stderr


@pytest.mark.parametrize(
    ("version", "path", "error"),
    [
        (backup_format.FORMAT + 1, "a", UnsupportedError),
        *((backup_format.FORMAT, path, InvalidRequestError) for path in ("/a", "../a", "a/../../b", "..")),
    ],
)
def test_a_newer_format_and_a_path_that_leads_out_are_refused(tmp_path, version, path, error):
    writer = backup_format.Writer()
    parts = backup_format.Manifest(version, "", 0, "root", ""), backup_format.File(path)
    (tmp_path / "file").write_bytes(backup_format.MAGIC + b"".join(map(writer.describe, parts)))
    with (tmp_path / "file").open("rb") as file, pytest.raises(error):
        next(backup_format.Reader(file).headings())


def test_what_is_deleted_or_made_during_a_backup_leaves_no_record_without_files(own_server, tmp_path):
    admin = own_server().admin
    app = small_image(admin, tmp_path)
    big, doomed = admin.create(app), admin.create(app)
    # More than all the buffers on the way hold, so the backup stands still here until it is read.
    out(big, "dd if=/dev/zero of=filler bs=1M count=96")
    out(doomed, "echo saved >note")
    snapshot = doomed.snapshot("base")
    with admin.request("GET", "/v1/backup", preload_content=False) as response:
        start = response.read(8 << 20)  # Past the store, and into the filler.
        assert out(big, "echo thawed") == "thawed"
        doomed.delete()
        snapshot.delete()
        admin.create(app)
        (tmp_path / "file").write_bytes(start + response.read())
    with restored(tmp_path / "file") as server:
        assert [each.id for each in Sandbox.list(client=server.admin.client, status=("paused",))] == [big.id]
        assert out(server.admin.create(snapshot="base"), "cat note") == "saved"


def test_a_stopped_server_with_a_full_disk_is_restored_once_it_is_gone_and_a_key_elsewhere_is_left_out(
    tmp_path,
):
    key = tmp_path / "elsewhere.key"
    with running_server(CRANNOG_KEY_FILE=str(key)) as server:
        sandbox = with_a_secret(server.admin, "kept", small_image(server.admin, tmp_path))
        out(sandbox, "echo work >note")
        asyncio.run(DirectoryBlobs(server.state.path / BLOBS).put("kubernetes/pod", io.BytesIO(b"its files")))
        guest = server.state.note(sandbox)
        server.stop()
        server.client_env |= {"CRANNOG_DISK_RESERVE": "1000T"}  # So no sandbox fits on the disk twice.
        locally(server, tmp_path / "file", "--state", server.state.path)
        assert birth_of(guest["pid"]) == guest["birth"]
        assert not guest["unified"] or Path(guest["unified"], "cgroup.freeze").read_text() == "0\n"
    assert key.read_bytes() not in (tmp_path / "file").read_bytes()
    with restored(tmp_path / "file") as server:
        assert str(key) in server.notice
        assert (server.state.path / BLOBS / "kubernetes/pod").read_bytes() == b"its files"
        assert secret_in(server.admin, "kept") == "a-value"
        assert out(Sandbox.get("kept", client=server.admin.client), "cat note") == "work"
