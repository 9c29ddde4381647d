import gzip
import io
from unittest import mock

import pytest

from crannog import InvalidRequestError, NotFoundError, Profile, SandboxFailedError
from crannog.control.profiles.uploads import UNUSED_SECONDS, _inflated
from crannog.model.profiles import ProfileSpec, Step
from crannog.providers.guest_client import in_pieces
from tests.control.test_time import ME, new_world

FILE = """
user: ada
workdir: /srv/ada
setup:
  - {run: "echo ada:x:1500:1500::/srv/ada:/bin/sh >> /etc/passwd", user: root}
  - {cwd: /opt/app, env: {WORD: one}}
  - {copy: tree}
  - {copy: tree/inner/file, to: inner, mode: 700, user: ada}
  - {run: echo $WORD > first, env: {WORD: two}}
  - echo $WORD $PWD $(whoami) > second
services:
  - {name: note, command: echo $WORD $PWD >/tmp/n, ready: test -s /tmp/n, cwd: /opt, env: {WORD: three}}
"""


def test_steps_have_a_user_a_directory_variables_and_files(home, define, tmp_path):
    (tmp_path / "tree/inner").mkdir(parents=True)
    (tmp_path / "tree/inner/file").write_text("copied\n")
    (tmp_path / "app.yaml").write_text(FILE)
    home.cli("profile", "create", "app", "-f", tmp_path / "app.yaml")
    (tmp_path / "tree/inner/file").unlink()
    look = "whoami; pwd; >here; cd /opt/app; cat first second inner/file /tmp/n; stat -c %U:%a inner/file"
    assert home.cli("run", "--profile", "app", "--", "sh", "-c", look).stdout.splitlines() == [
        *("ada", "/srv/ada", "two", "one /opt/app user", "copied", "three /opt", "ada:700")
    ]


def test_wrong_steps_are_refused(home, define):
    with pytest.raises(InvalidRequestError, match="need copy"):
        define(setup=[{"run": "true", "to": "/there"}])
    with pytest.raises(NotFoundError, match="no upload"):
        define(setup=[{"copy": "sha256:00"}])
    with pytest.raises(Exception, match="/no/such/file"):
        define(setup=[{"copy": "/no/such/file"}])
    assert "app" not in [each.name for each in Profile.list(client=home.client)]
    define(user="nobody-at-all")
    with pytest.raises(SandboxFailedError, match="no user 'nobody-at-all'"):
        home.create(profile="app")


def test_an_upload_goes_once_no_profile_names_it():
    with new_world() as world:
        uploads, profiles = world.control.uploads, world.control.profiles

        def left_after_a_day():
            world.now += UNUSED_SECONDS + 1
            world.run(uploads.sweep())
            return [each.read_bytes() for each in world.home.path.glob("blobs/uploads/*/*")]

        used, _ = (world.run(uploads.store(ME, in_pieces(data))) for data in (b"used", b"unused"))
        profiles.save(ME, "app", ProfileSpec(setup=(Step(copy=used.name),)))
        assert left_after_a_day() == [b"used"]
        profiles.delete(ME, "app", [])
        assert left_after_a_day() == []


def test_a_restored_server_deletes_no_upload_of_the_original_from_their_bucket():
    with new_world() as world, mock.patch.object(world.control.uploads, "_blobs", mock.AsyncMock()) as bucket:
        uploads = world.control.uploads
        with mock.patch.object(uploads, "_folder", lambda: "uploads/original/"):
            world.run(uploads.store(ME, in_pieces(b"theirs")))
        own = uploads.require(ME.workspace, world.run(uploads.store(ME, in_pieces(b"own"))).name)
        world.now += UNUSED_SECONDS + 1
        world.run(uploads.sweep())
        bucket.delete.assert_awaited_once_with(own.key)


def test_an_archive_is_inflated_in_short_turns():
    content = b"abc" * 2_000_000
    archive = gzip.compress(content) + bytes(8 << 20) + gzip.compress(b"end")
    file = io.BytesIO(archive)
    pieces, places = zip(*((piece, file.tell()) for piece in _inflated(file)), strict=True)
    assert b"".join(pieces) == content + b"end" and len(set(places)) > 8
    with pytest.raises(EOFError):
        list(_inflated(io.BytesIO(archive[:-1])))
