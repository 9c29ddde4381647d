"""Snapshots and checkpoints in a real S3 server."""

import contextlib
import signal

import pytest

from crannog import CrannogError, Sandbox, Session, Snapshot
from tests.rigs.s3 import running_s3
from tests.state.support import Relay, refusal, stand_by
from tests.support import eventually, out

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def s3():
    with running_s3() as server:
        yield server


def sizes_in(bucket):
    return {each["path"]: each["size"] for each in bucket.list().collect()}


def stored(snapshot, client):
    return eventually(lambda: Snapshot.get(snapshot.id, client=client).info.stored)


def test_a_bad_bucket_is_refused_at_the_start(machine, s3):
    _, url = s3.new_bucket()
    server = machine(**s3.env)
    assert "NoSuchBucket" in refusal(server, "--storage", "s3://absent")
    assert "takes s3://" in refusal(server, "--storage", "/a/directory")
    server.client_env["AWS_SECRET_ACCESS_KEY"] = "another"
    assert "SignatureDoesNotMatch" in refusal(server, "--storage", url)


def test_copies_share_pieces_are_retried_and_go_with_their_records(machine, s3):
    bucket, url = s3.new_bucket()
    with contextlib.closing(Relay(s3.port)) as relay:
        server = machine(**s3.env | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{relay.port}"})
        (waiting := server.state.path / "blobs/pods").mkdir(parents=True)
        (waiting / "sleeper").write_text("files")
        client = server.start("--storage", f"{url}/in/here").admin.client
        assert bucket.get("in/here/pods/sleeper").bytes() == b"files"
        session = Session.start("shell", client=client)
        session.send("head -c 40M /dev/urandom >large")
        session.checkpoint()
        before, first = sizes_in(bucket), session.info().checkpoint

        relay.refuses = True
        session.send("echo more >small")
        late = session.sandbox().snapshot()
        with pytest.raises(CrannogError, match="storage"):
            session.checkpoint()
        assert session.info().checkpoint == first and "storage" in session.info().failure
        assert "checkpoint_failed" in [event.type for event in session.events()]
        assert {each.id: each.info.stored for each in Snapshot.list(client=client)} == {
            first: True,
            late.id: False,
        }
        relay.refuses = False
        stored(late, client)
        assert 0 < sum(size for key, size in sizes_in(bucket).items() if key not in before) < 20 << 20

        server.stop()
        piece = max(set(sizes_in(bucket)) - set(before))
        bucket.delete(piece)
        bucket.put(orphan := f"{piece.rpartition('/')[0]}/orphan", b"left by a crash")
        bucket.put("in/here/snapshots/server-another/w/piece", b"not its own")
        assert "--storage is not given" in refusal(server)
        server.start("--storage", f"{url}/in/here")
        eventually(lambda: piece in (found := sizes_in(bucket)) and orphan not in found)
        session.delete()
        late.delete()
        eventually(lambda: len(sizes_in(bucket)) == 2)
        server.stop()


def test_a_session_wakes_on_the_other_machine_and_its_old_sandbox_is_kept(machine, database, s3, tmp_path):
    bucket, url = s3.new_bucket()
    first, second = (machine("--storage", url, CRANNOG_DATABASE=database, **s3.env) for _ in range(2))
    admin = first.start().admin
    session = Session.start("shell", name="talk", client=admin.client)
    session.send("echo saved >file; ln -s /etc link; sudo touch rooted")
    session.checkpoint()
    old = session.sandbox()
    stored(old.snapshot("kept"), admin.client)
    session.send("echo later >>file")
    turn = session.send("echo begun; sleep 1000", wait=False)
    eventually(lambda: session.turn(3).text)
    stand_by(second, first)
    first.stop(signal.SIGKILL)

    client = second.until_serving(admin.key).admin.client
    moved = Session.get("talk", client=client)
    assert moved.turn(3, wait=True).status == "interrupted", turn
    key = max(sizes_in(bucket))
    whole = bytes(bucket.get(key).bytes())
    bucket.put(key, whole[:-9])
    with pytest.raises(CrannogError, match="damaged"):
        moved.sandbox()
    assert moved.info().sandbox == old.id
    bucket.put(key, whole)
    assert moved.send("cat file; readlink link; stat -c %U rooted").text == "saved\n/etc\nroot\n"
    assert any("machine is gone" in event.text for event in moved.events())
    moved.checkpoint()
    for _ in range(2):
        assert out(Sandbox.create(snapshot="kept", client=client), "cat file") == "saved"
    assert len(list(second.state.path.glob("layers/snap-*"))) == 3  # Two copies, and the new checkpoint.
    Snapshot.get("kept", client=client).export(tmp_path / "file")

    stand_by(first, second)
    second.stop()
    first.until_serving()
    info = old.info()
    assert (info.kept, info.session) == ("disk", None) and info.name.startswith("talk-left-")
    assert out(old, "cat file") == "saved\nlater"
    assert session.send("cat file").text == "saved\n"
