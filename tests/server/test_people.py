"""Members, roles, teams, keys and sharing."""

import json

import pytest

import crannog
from crannog import Environment, Sandbox, Secret, Snapshot, Workspace
from tests.server.support import Caller
from tests.support import eventually, out


def test_an_invitation_is_a_link_that_works_once(server, admin, tmp_path):
    admin.cli("team", "create", "web")
    link = admin.cli(
        "member", "invite", "Ada@Example.com", "--role", "viewer", "--team", "web"
    ).stdout.strip()
    laptop = server.client_env | {"CRANNOG_HOME": str(tmp_path)}
    server.state.cli("login", link, env=laptop)
    members = json.loads(server.state.cli("--cloud", "member", "ls", "--json", env=laptop).stdout)
    assert [(each["name"], each["role"], each["teams"], each["has_joined"]) for each in members] == [
        ("ada@example.com", "viewer", ["web"], True),
        ("admin", "admin", [], True),
    ]
    assert "sandbox.use" in server.state.cli("--cloud", "create", env=laptop, check=False).stderr
    assert "used already" in server.state.cli("login", link, env=laptop, check=False).stderr


def test_no_key_is_stored_and_an_expired_one_is_refused(server, admin):
    brief = admin.with_scopes("sandbox.read", expires_in=0.2)
    eventually(lambda: b"expired" in brief.request("GET", "/v1/me").data)
    stored = b"".join(path.read_bytes() for path in server.state.path.glob("store.db*"))
    assert admin.key[-24:].encode() not in stored and admin.call("GET", "/v1/me")["key"].encode() in stored


def test_a_key_never_exceeds_its_maker_or_its_member(admin):
    ada = admin.invite("ada", "operator")
    narrow = ada.with_scopes("key.manage", "policy.manage", expires_in=3600)
    assert ada.request("POST", "/v1/keys", {"scopes": ["audit.read"]}).status == 403
    assert narrow.request("POST", "/v1/keys", {"scopes": ["sandbox.use"]}).status == 403
    assert ada.request("POST", "/v1/keys", {"member": "admin"}).status == 403
    child = narrow.with_scopes(expires_in=0).call("GET", "/v1/me")
    assert (child["scopes"], child["expires_at"]) == (
        ["key.manage", "policy.manage"],
        narrow.call("GET", "/v1/me")["expires_at"],
    )
    admin.cli("member", "set", "ada", "--role", "viewer")
    assert narrow.call("GET", "/v1/me")["scopes"] == ["key.manage"]


def test_nobody_grants_more_than_they_have(server, admin):
    clerk = admin.with_scopes("member.manage", "sandbox.read", "key.manage")
    assert clerk.request("POST", "/v1/invitations", {"member": "x", "role": "viewer"}).status == 201
    for body in ({"member": "y"}, {"member": "x", "role": "admin"}):
        assert clerk.request("POST", "/v1/invitations", body).status == 403
    assert admin.request("POST", "/v1/invitations", {"member": "z", "runs_server": True}).status == 403
    assert admin.request("DELETE", "/v1/members/admin").status == 409
    assert admin.request("POST", "/v1/invitations", {"member": "admin"}).status == 409
    deputy = server.admin.invite("deputy", "admin")
    server.admin.invite("rising", "viewer")
    kept = Caller(server, deputy.call("POST", "/v1/keys", {"member": "rising"})["key"])
    server.admin.call("PATCH", "/v1/members/rising", {"runs_server": True})
    assert "server.manage" not in kept.call("GET", "/v1/me")["scopes"]
    assert (
        server.admin.with_scopes("server.manage").request("POST", "/v1/workspaces/default/admins").status
        == 403
    )
    assert deputy.request("POST", "/v1/keys", {"member": "admin"}).status == 403
    assert deputy.request("DELETE", "/v1/members/admin").status == 403


def test_a_sandbox_is_its_owners_until_it_is_shared(admin):
    ada, bob = admin.invite("ada"), admin.invite("bob")
    mine = ada.create(name="web", key="work")
    out(mine, "echo private >file")
    seen = Sandbox.get("web", client=bob.client)
    for use in (
        lambda: seen.exec("true"),
        seen.fork,
        seen.delete,
        lambda: bob.create(snapshot=mine.snapshot()),
    ):
        with pytest.raises(crannog.ForbiddenError, match="belongs to ada"):
            use()
    assert bob.create(key="work").id != mine.id
    admin.cli("team", "create", "web", "bob")
    assert ada.cli("share", "web", "--team", "web").stdout == "team:web\n"
    assert seen.files.read_text("file") == "private\n"
    Secret.set("pw", "hunter2", readable=True, sandbox="web", client=ada.client)
    assert (out(seen, "echo $PW"), out(seen.fork()[0], "echo $PW")) == ("hunter2", "")
    for use in (seen.delete, lambda: seen.share("admin"), lambda: seen.policy.deny("a.test")):
        with pytest.raises(crannog.ForbiddenError):
            use()
    admin.cli("team", "rm", "web")
    admin.cli("team", "create", "web", "bob")
    with pytest.raises(crannog.ForbiddenError):
        seen.exec("true")
    Snapshot.list(client=ada.client)[0].delete()


def test_an_operator_cleans_up_and_removes_others_only_when_told(admin):
    ada, operator = admin.invite("ada"), admin.invite("operator", "operator")
    theirs, _ = ada.create(), operator.create()
    operator.cli("rm", "--all", "--force")
    Sandbox.get(theirs.id, client=operator.client).pause()
    assert [each.id for each in Sandbox.list(status="paused", client=ada.client)] == [theirs.id]
    operator.cli("prune", "--force")
    assert Sandbox.list(status=["running", "paused"], client=ada.client) == []


@pytest.mark.parametrize("how", ["key", "member", "role", "share"])
def test_revoking_ends_open_streams(admin, how):
    ada = admin.invite("ada")
    sandbox = admin.create()
    sandbox.share("ada")
    events = Sandbox.get(sandbox.id, client=ada.client).exec_stream("echo started; sleep 999")
    next(events)
    workspace = Workspace(admin.client)
    {
        "key": lambda: workspace.revoke_key(ada.call("GET", "/v1/me")["key"]),
        "member": lambda: workspace.remove_member("ada"),
        "role": lambda: workspace.change_member("ada", "viewer"),
        "share": lambda: sandbox.unshare("ada"),
    }[how]()
    with pytest.raises((crannog.UnauthenticatedError, crannog.ForbiddenError)):
        next(events)


def test_a_removed_members_work_is_kept_and_their_secrets_are_not(admin):
    ada = admin.invite("ada")
    Secret.set("pw", "hunter2", readable=True, member="", client=ada.client)
    sandbox = ada.create(secrets="pw")
    out(sandbox, "echo kept >file")
    admin.cli("member", "rm", "ada", "--force")
    left = Sandbox.get(sandbox.id, client=admin.client)
    assert (left.last_seen.kept, out(left, "cat file; echo ${PW-unset}")) == ("disk", "kept\nunset")
    admin.invite("ada")
    assert ada.request("GET", "/v1/me").status == 401


def test_members_keep_their_own_secrets_and_viewers_see_no_values(admin):
    ada, bob, viewer = admin.invite("ada"), admin.invite("bob"), admin.invite("viewer", "viewer")
    Secret.set("pw", "of-the-team", readable=True, client=admin.client)
    Secret.set("pw", "of-ada", member="", client=ada.client)
    Environment.set("prod", {"A": "b"}, client=admin.client)
    assert [out(each.create(secrets="pw"), "echo $PW") for each in (ada, bob)] == ["of-ada", "of-the-team"]
    assert [info.scope for info in Secret.list(client=bob.client)] == ["workspace"]
    for scope in ({}, {"member": "ada"}, {"sandbox": ada.create().id}):
        with pytest.raises(crannog.ForbiddenError):
            Secret.set("pw", "of-bob", client=bob.client, **scope)
    admin.call("PUT", "/v1/profiles/broken", {"setup": ["echo private-output; false"]})
    assert ada.request("POST", "/v1/sandboxes", {"profile": "broken"}).status == 424
    assert b"private-output" not in viewer.request("GET", "/v1/sandboxes").data
    assert {
        viewer.request("GET", f"/v1/{kind}").status for kind in ("environments", "profiles", "secrets")
    } == {403}


def test_a_deleted_workspace_leaves_nothing_to_its_namesake(server):
    def found():
        link = server.admin.cli("workspace", "create", "shop", "--memory", "8G").stdout.strip()
        return server.admin.joining({"token": link.partition("#")[2]})

    first = found()
    Secret.set("pw", "hunter2", readable=True, client=first.client)
    sandbox = first.create()
    assert "still has sandboxes" in server.admin.cli("workspace", "rm", "shop", "-f", check=False).stderr
    sandbox.delete()
    server.admin.cli("workspace", "rm", "shop", "-f")
    second = found()
    assert (Secret.list(client=second.client), second.call("GET", "/v1/sandboxes")) == ([], [])
    assert Caller(server, first.key).request("GET", "/v1/me").status == 401
