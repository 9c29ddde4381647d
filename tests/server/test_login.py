"""`crannog login`, `logout` and `--cloud`."""

import json
import stat

import pytest

from crannog import Client, UnauthenticatedError
from crannog.sdk.saved_login import Login, save_login


@pytest.fixture
def cli(server, tmp_path):
    """On a machine with an empty home."""

    def run(*arguments, env=(), **options):
        variables = server.client_env | {"CRANNOG_HOME": str(tmp_path / "home")} | dict(env)
        return server.state.cli(*arguments, env=variables, **options)

    yield run
    assert not (tmp_path / "home" / "daemon.lock").exists(), "a local daemon was started"


def test_from_login_to_logout(cli, admin, tmp_path):
    sandbox, url = admin.create(), admin.server.url
    done = cli("login", f"{url}/", input=f"{admin.key}\n")
    assert admin.name in done.stdout
    assert admin.key not in done.stdout + done.stderr
    (saved,) = (tmp_path / "home").iterdir()
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    assert cli("--cloud", "ls", "-q").stdout == cli("ls", "-q", "--cloud").stdout == f"{sandbox.id}\n"
    assert cli("daemon", "status", check=False).stdout == "stopped\n"

    assert cli("login", url, "--key", "wrong", check=False).returncode == 1
    assert json.loads(cli("login", "--json").stdout)["member"] == admin.name

    cli("logout")
    refused = cli("--cloud", "exec", "web", "--", "true", check=False)
    assert (refused.returncode, "`crannog login URL`" in refused.stderr) == (125, True)


def test_an_invitation_works_once(cli, admin):
    link = f"{admin.server.url}/join#{admin.call('POST', '/v1/invitations', {'member': 'ada'})['token']}"
    assert "as ada " in cli("login", link).stdout
    assert cli("login", link, check=False).returncode == 1
    assert "as ada " in cli("login").stdout


def test_a_key_comes_from_a_file_or_the_environment_and_is_needed(cli, admin, tmp_path):
    url = admin.server.url
    assert "No key was given" in cli("login", url, check=False).stderr
    (tmp_path / "key").write_text(f"{admin.key}\n")
    assert admin.name in cli("login", url, "--key-file", tmp_path / "key").stdout
    assert admin.name in cli("login", url, env={"CRANNOG_API_KEY": admin.key}).stdout


def test_a_saved_key_is_only_for_its_own_url(tmp_path, monkeypatch):
    monkeypatch.setenv("CRANNOG_HOME", str(tmp_path))
    for name in ("CRANNOG_URL", "CRANNOG_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(UnauthenticatedError, match="not logged in"):
        Client.cloud()
    save_login(str(tmp_path), Login("https://one.test/team", "saved"))
    assert Client().url is None
    assert (Client.cloud().url, Client.cloud().api_key) == ("https://one.test/team", "saved")
    for other in ("https://two.test/team", "https://one.test:8443/team", "https://one.test"):
        monkeypatch.setenv("CRANNOG_URL", other)
        assert (Client.cloud().url, Client.cloud().api_key) == (other, None)
    (tmp_path / "login.json").write_text("[]")
    with pytest.raises(UnauthenticatedError, match="damaged"):
        Client.cloud()


def test_the_key_of_one_server_is_not_offered_to_another(monkeypatch, tmp_path):
    monkeypatch.setenv("CRANNOG_URL", "https://one.test")
    monkeypatch.setenv("CRANNOG_API_KEY", "key-of-one")
    keys = [Client(url, home=tmp_path).api_key for url in ("https://ONE.test/", "https://two.test")]
    assert keys == ["key-of-one", None]
