"""Sessions among a workspace's members."""

import pytest

from crannog import ForbiddenError, Policy, QuotaError, Session, Size, UnsupportedError, Workspace
from tests.network.site import git
from tests.support import eventually


@pytest.fixture
def admin(admin):
    yield admin
    for session in Session.list(client=admin.client):
        session.delete()


def test_a_member_gets_no_more_through_a_session_than_through_a_sandbox(admin, tmp_path):
    member = admin.invite("member")
    with pytest.raises(ForbiddenError, match=r"policy\.manage"):
        Session.start("shell", allow=["site.test"], client=member.client)
    with pytest.raises(UnsupportedError):
        Session.start("shell", mounts=[tmp_path], client=member.client)
    body = {"agent": "shell", "sandbox": {"mounts": [{"source": str(tmp_path)}]}}
    assert member.request("POST", "/v1/sessions", body).status == 400

    Policy(client=admin.client).allow("wide.test")
    session = Session.start("shell", allow=["wide.test"], client=member.client)
    Policy(client=admin.client).remove("wide.test")
    assert not session.sandbox().policy.check("wide.test").allowed


def test_a_removed_members_queue_wakes_nothing(admin):
    session = Session.start("shell", client=admin.invite("leaver").client)
    session.send("echo begun; sleep 1000", wait=False)
    session.send("touch late", wait=False)
    eventually(lambda: session.turn(1).text)
    Workspace(admin.client).remove_member("leaver")
    seen = Session.get(session.id, client=admin.client)
    assert [seen.turn(number, wait=True).status for number in (1, 2)] == ["interrupted", "cancelled"]
    assert seen.info().status == "asleep"


def test_a_project_goes_to_the_cloud_as_a_clone_that_outlives_its_sandbox(admin, tmp_path):
    git(tmp_path, "init", "-q")
    (tmp_path / "file").write_text("mine\n")
    git(tmp_path, "add", "file")
    git(tmp_path, "commit", "-qm", "one")
    session = admin.cli("session", "start", "shell", tmp_path).stdout.strip()
    admin.cli("rm", session)
    assert admin.cli("session", "send", session, "cat file").stdout == "mine\n"
    admin.cli("session", "send", session, "echo theirs >file")
    assert git(tmp_path, "show", f"{admin.cli('pull', cwd=tmp_path).stdout.strip()}:file") == "theirs"
    assert "send_message" in admin.cli("audit").stdout and "cat file" not in admin.cli("audit").stdout


def test_a_task_is_one_request(admin):
    turn = admin.call("POST", "/v1/tasks?wait=true", {"agent": "shell", "text": "echo $((6 * 7))"})
    assert (turn["status"], turn["text"]) == ("completed", "42\n")
    lines = admin.request("GET", f"/v1/sessions/{turn['session']}/events?follow=true").data.splitlines()
    assert b'"closed"' in lines[-1]


def test_the_audit_log_has_who_read_a_session_and_none_of_its_variables(admin):
    member = admin.invite("member")
    session = Session.start("shell", env={"PASSWORD": "hunter2"}, profile="default", client=member.client)
    session.send("true")
    list(session.events())
    list(Session.get(session.id, client=admin.client).events())
    entries = [(each.member, each.action, each.detail) for each in Workspace(admin.client).audit()]
    assert [each for each in entries if each[1] == "read_session_events"] == [
        ("admin", "read_session_events", "owner=member")
    ]
    assert ("member", "start_session", "agent=shell profile=default") in entries


def test_a_sessions_events_count_in_the_disk_quota(server):
    admin = server.new_workspace(disk=(16 << 20) + 50_000)
    options = {"size": Size(disk="16M"), "client": admin.client}
    with Session.start("shell", **options) as session:
        assert session.send("seq 20000").success
        with pytest.raises(QuotaError, match="disk"):
            session.send("true")
    session.delete()
