"""Which provider a sandbox gets, and which secrets go there."""

import json

import pytest

from crannog import (
    ConflictError,
    ForbiddenError,
    InvalidRequestError,
    ProviderOfflineError,
    Runner,
    Secret,
    Session,
)
from tests.runners.support import running_runner
from tests.support import out


def where(caller, **options):
    with caller.create(**options) as box:
        return box.info().provider


def test_auto_goes_by_team_labels_load_and_draining(runner):
    admin, client = runner.admin, runner.admin.client
    ada, bob = admin.invite("ada"), admin.invite("bob")
    admin.call("PUT", "/v1/teams/data", {"add": ["ada"]})
    with running_runner(admin, name="lab", serves="data", labels={"site": "b"}):
        held = [ada.create() for _ in range(4)]
        assert sorted(each.info().provider for each in held) == ["lab", "lab", "office", "office"]
        assert (where(bob), where(ada, runner_labels={"site": "b"})) == ("office", "lab")
        with pytest.raises(ForbiddenError, match="does not serve bob"):
            bob.create(provider="lab")
        with pytest.raises(ProviderOfflineError, match="site=b"):
            bob.create(runner_labels={"site": "b"})
        with pytest.raises(InvalidRequestError, match=r"Use auto, native, office\."):
            bob.create(provider="nowhere")
        listed = json.loads(bob.cli("providers", "--json").stdout)
        assert {each["name"]: (each["usable"], each["is_default"]) for each in listed} == {
            "lab": (False, False),
            "native": (True, True),
            "office": (True, False),
        }
        admin.cli("runner", "drain", "office")
        assert (where(bob), where(ada), runner.info().status) == ("native", "lab", "draining")
        assert all(each.exec("true").success for each in held)
        admin.cli("runner", "drain", "office", "--undo")
        admin.call("DELETE", "/v1/teams/data")
        admin.call("PUT", "/v1/teams/data", {"add": ["bob"]})
        assert "nobody" in admin.cli("runner", "ls").stdout
        with pytest.raises(ConflictError, match=r"sandboxes \(2\)"):
            Runner.delete("lab", client=client)
        admin.cli("runner", "rm", "lab", "--force")
        assert {each.info().failure for each in held} == {None, "Its runner lab was removed."}


def test_another_workspace_does_not_know_of_it(server, runner):
    assert where(server.admin) == "native"
    with pytest.raises(InvalidRequestError, match="no provider 'office'"):
        server.admin.create(provider="office")


def test_tasks_sessions_and_agents_can_be_pinned(runner):
    cli, client = runner.admin.cli, runner.admin.client
    sums = {
        name: out(runner.admin.create(provider=name), "cksum <$SSL_CERT_FILE") for name in ("office", "cloud")
    }
    assert len(set(sums.values())) == 2  # Each has an authority of its own.
    runner.admin.call("POST", "/v1/agents/helper/revisions", {"agent": "shell"})
    cli("agent", "activate", "helper")
    for name, wanted in sums.items():
        for verb in (["session", "task", "shell"], ["agent", "run", "helper"]):
            assert wanted in cli(*verb, "--sandbox-provider", name, "cksum <$SSL_CERT_FILE").stdout
    session = Session.start("shell", provider="cloud", client=client)
    assert (session.send("true").success, session.info().provider) == (True, "native")
    with pytest.raises(ConflictError, match="bound to"):
        session.send("true", provider="office")
    session.delete()


def test_a_secret_goes_to_a_runner_only_once_it_is_granted(runner):
    admin, client = runner.admin, runner.admin.client
    Secret.set("password", "first-value", readable=True, client=client)
    assert where(admin, secrets="password") == "native"
    with pytest.raises(ForbiddenError, match="not granted to runners"):
        runner.create(secrets="password")
    admin.cli("secret", "set", "password", "--runners")
    admin.cli("secret", "set", "password", input="second-value")
    admin.cli("secret", "set", "key", "--host", "a.test", "--runners", input="injected-value")
    box = admin.create(secrets=["password", "key"])
    assert (box.info().provider, out(box, "echo $PASSWORD | rev")) == ("office", "eulav-dnoces")
    box.spawn("sleep 100", restart=True)
    box.hibernate()
    for path in runner.state.path.rglob("*"):
        if not path.is_symlink() and path.is_file() and "layers" not in path.parts:
            assert b"second-value" not in (content := path.read_bytes()) and b"injected-value" not in content
    admin.cli("secret", "set", "password", "--no-runners")
    assert out(box, "echo ${PASSWORD-none}") == "none"


def test_an_environment_file_with_secrets_stays_on_the_server(runner, tmp_path):
    (tmp_path / "sbxenv.yaml").write_text(
        'schemaVersion: "1"\nagent: shell\nsecrets:\n  pw: {value: hunter2, readable: true}\n'
    )
    runner.admin.cli("env", "create", tmp_path, "-y")
    assert runner.admin.cli("env", "exec", tmp_path, "--", "printenv", "PW").stdout == "hunter2\n"


def test_an_image_with_a_login_stays_on_the_server_and_a_runner_guards_its_pulls(runner):
    host = runner.admin.server.url.removeprefix("http://")
    with pytest.raises(ForbiddenError, match=r"On the runner office.*not a public address"):
        runner.admin.create(f"{host}/app")
    runner.admin.call("PUT", "/v1/logins", {"registry": host, "password": "a-password"})
    with pytest.raises(ForbiddenError, match=r"^Cannot pull"):
        runner.admin.create(f"{host}/app")
    with pytest.raises(ForbiddenError, match="not sent the workspace's login"):
        runner.create(f"{host}/app")
