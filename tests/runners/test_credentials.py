import configparser
import shlex
import signal
import stat
from pathlib import Path

import pytest

from crannog import InvalidRequestError, NotFoundError, Runner
from crannog.cli.providers.runner_host import unit_text
from tests.runners.support import idle_machine
from tests.server.faulty_proxy import FaultyProxy
from tests.support import PATIENCE, out


def test_a_credentials_life(server, tmp_path):
    admin = server.new_workspace()
    token = admin.cli("runner", "add", "office", "--label", "site=a").stdout
    with FaultyProxy(server.url) as proxy, idle_machine(admin, url=proxy.url) as runner:
        assert (runner.info().status, runner.info().serves) == ("pending", ())
        words = ["--url", proxy.url, "--state", str(runner.state.path), "--allow-private=10.1.0.0/16"]
        env = runner.env | {"CRANNOG_RUNNER_TOKEN": f"{token}\r\n"}
        runner.state.cli("runner", "install", *words, "--unit", unit := tmp_path / "a.service", env=env)
        (parsed := configparser.ConfigParser()).read(unit)
        assert shlex.split(parsed["Service"]["ExecStart"])[-7:] == ["runner", "start", *words]
        key = runner.state.path / "runner.key"
        assert (stat.S_IMODE(key.stat().st_mode), "crnrun" in unit.read_text()) == (0o600, False)
        runner.start()
        assert admin.create().info().provider == "native"
        admin.cli("runner", "edit", "office", "--for", "workspace", "--unlabel", "site")
        box, first = runner.create(), key.read_text()
        box.files.write("file", "kept")

        # As if the answer to a rotation had been lost: the runner has a newer one than the server.
        runner.stop()
        key.write_text(f"crnrun_unheard\n{first}")
        assert Runner.rotate("office", client=admin.client).rotation_due
        assert not runner.start().info().rotation_due
        admin.cli("runner", "rotate", "office")
        proxy.cut()
        assert out(box, "cat file") == "kept"
        assert len(runner.until("online") and key.read_text().split()) == 1
        secrets = [token.strip(), first.strip(), key.read_text().strip()]
        assert not any(each.encode() in line.split(b"\r\n")[0] for each in secrets for line in proxy.requests)
        stored = b"".join(path.read_bytes() for path in server.state.path.glob("store.db*"))
        assert not any(each.encode() in stored for each in secrets)

        admin.cli("runner", "revoke", "office")
        assert (runner.info().status, runner.process.wait(PATIENCE)) == ("pending", 3)
        assert not runner.held("run/sb-*")
        assert runner.launch(token=token).process.wait(PATIENCE) == 3
        runner.start(token=admin.cli("runner", "rotate", "office").stdout)
        assert out(box, "cat file") == "kept"
        runner.stop(signal.SIGINT)
        assert not runner.held("run/sb-*")
    actions = {entry["action"] for entry in admin.call("GET", "/v1/audit")}
    assert {"add_runner", "enrol_runner", "rotate_runner", "revoke_runner"} <= actions


def test_bad_input_is_refused_by_name(server, tmp_path):
    def start(url, *more, **env):
        words = ["runner", "start", "--url", url, "--state", tmp_path, *more]
        return server.state.cli(*words, env=server.client_env | env, check=False).stderr

    token = {"CRANNOG_RUNNER_TOKEN": "crnrun_" + "0" * 48}
    assert "plain HTTP" in start("http://server.test", **token)
    assert "needs a token" in start(server.url)
    assert "does not hold a runner's token" in start(server.url, CRANNOG_RUNNER_TOKEN=server.admin.key)
    assert "not 'db.test'" in start(server.url, "--allow-private", "db.test", **token)
    with pytest.raises(InvalidRequestError, match="another provider"):
        Runner.add("cloud", client=server.admin.client)
    with pytest.raises(NotFoundError, match="no team"):
        Runner.add("one", serves="nobody", client=server.admin.client)


def test_a_unit_keeps_odd_paths_as_text():
    assert 'ExecStart=a "b %%h $$c \\"d"\n' in unit_text(["a", 'b %h $c "d'], is_root=False)
    shipped = (Path(__file__).parents[2] / "deploy/crannog-runner.service").read_text()
    assert shipped == unit_text(["COMMAND"], is_root=True).replace(
        "COMMAND", "/opt/crannog/bin/crannog runner start --state /var/lib/crannog-runner $RUNNER_OPTIONS"
    )
