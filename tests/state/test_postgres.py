"""One server on PostgreSQL, and the ways there and back."""

from pathlib import Path

import pytest

from crannog import Sandbox, Secret, Session, Snapshot
from tests.rigs.postgres import PASSWORD, cluster, new_database, query
from tests.state.support import refusal
from tests.store.test_database import assert_the_migrations_lead_to_the_schema
from tests.support import out

pytestmark = pytest.mark.slow


def backup(server, *arguments, **options):
    return server.state.cli(
        "backup", *arguments, "--state", server.state.path, env=server.client_env, **options
    )


def test_the_migrations_lead_to_the_schema(database):
    assert_the_migrations_lead_to_the_schema(database.replace("postgresql", "postgresql+psycopg"))


def test_it_keeps_odd_text_and_shows_no_password(machine, database):
    server = machine("--database", database).start()
    query(database, "SELECT setval('audit_id_seq', 1::bigint << 33)")
    sandbox = server.admin.create(env={"ODD": "\udcff é"})
    assert server.admin.request("POST", "/v1/sandboxes", {"network": {"allow": ["a\0b"]}}).status == 400
    assert server.admin.request("GET", "/v1/audit?target=a%00b").status < 500
    newest = server.admin.call("GET", "/v1/audit")[0]
    assert newest["id"] > 1 << 33 and r"a\x00b" in newest["detail"]
    session = Session.start("shell", client=server.admin.client)
    assert session.send(r"printf 'a\0b'").text == "a\0b"
    for pid in server.state.processes():
        assert PASSWORD.encode() not in Path(f"/proc/{pid}/cmdline").read_bytes()
        assert pid == server.process.pid or PASSWORD.encode() not in Path(f"/proc/{pid}/environ").read_bytes()

    server.stop()
    server.start()
    assert sandbox.exec('printf %s "$ODD"').stdout_bytes == b"\xff \xc3\xa9"
    assert session.turn(1).text == "a\0b"
    assert PASSWORD not in server.log() and not (server.state.path / "store.db").exists()


def test_a_bad_url_is_refused_without_its_password(machine):
    server, good = machine(), cluster().url("absent")
    for url, cause in (
        (good, "does not exist"),
        (good.replace(PASSWORD, f"{PASSWORD}x"), "authentication failed"),
        (good.replace(PASSWORD, f"{PASSWORD}%zz"), "cannot be read"),
        (good.replace("postgresql", "mysql"), "cannot be read"),
    ):
        said = refusal(server, "--database", url)
        assert cause in said and PASSWORD not in said


def test_a_server_moves_from_sqlite_and_comes_back_by_a_backup(machine, database, tmp_path):
    server = machine().start()
    client = server.admin.client
    Secret.set("TOKEN", "its-value", readable=True, client=client)
    sandbox = server.admin.create(name="old", secrets="TOKEN")
    out(sandbox, "echo work >file")
    sandbox.snapshot("kept")
    process = sandbox.spawn("sleep 1000")
    server.stop()

    server.start("--database", database).stop()
    server.start("--database", database)
    assert out(sandbox, "cat file; echo $TOKEN") == "work\nits-value"
    assert process.id in [each.id for each in sandbox.processes()]
    actions = [entry["action"] for entry in server.admin.call("GET", "/v1/audit")]
    assert actions.index("take_snapshot") > 0
    backup(server, tmp_path / "backup")
    server.stop()

    stopped = backup(server, tmp_path / "other", check=False)
    assert "only the server that leads" in stopped.stderr
    assert "are in PostgreSQL" in refusal(server)
    with new_database() as empty:
        assert "is empty" in refusal(server, "--database", empty)

    restored = machine()
    backup(restored, "restore", tmp_path / "backup")
    assert "Both" in refusal(restored, "--database", database)
    client = restored.start().admin.client
    assert out(Sandbox.get("old", client=client), "cat file; echo $TOKEN") == "work\nits-value"
    assert (
        out(Sandbox.create(snapshot=Snapshot.get("kept", client=client), client=client), "cat file") == "work"
    )
