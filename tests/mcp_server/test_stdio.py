"""Which sandbox `crannog mcp serve` uses, and what it does with its input."""

import json
import subprocess

from tests.mcp_server.support import over_stdio, signed_in
from tests.support import CRANNOG, commands_in, eventually


def test_the_sandbox_is_made_on_first_use_and_found_again(home, tmp_path):
    with over_stdio(home.env, cwd=tmp_path) as model:
        assert model.portal.call(model.client.list_tools).tools and not home.sandboxes()
        for call in [model.begin("write", path=name, content="") for name in "ab"]:
            call.result()
    (first,) = home.sandboxes()
    assert first.last_seen.used_by == {"mcp": "stdio"} and not first.last_seen.mounts
    with over_stdio(home.env, "--network", "deny-all", cwd=tmp_path) as model:
        assert model.glob(pattern="*") == "No path matches."
    with over_stdio(home.env, cwd=tmp_path, mode="legacy") as model:
        assert model.glob(pattern="*") == "/workspace/a\n/workspace/b"
        first.delete()
        assert "The next call gets a new sandbox" in model.refused("run", command="true")
        assert model.glob(pattern="*") == "No path matches."


def test_a_shared_directory_outlives_a_temporary_sandbox(home, tmp_path):
    with over_stdio(home.env, "--rm", ".", "-e", "WORD=given", cwd=tmp_path) as model:
        model.run(command="echo $WORD $HOST_ONLY_SECRET >note")
        assert len(home.sandboxes()) == 1
    eventually(lambda: not home.sandboxes())
    assert (tmp_path / "note").read_text() == "given\n"


def test_cancelling_or_leaving_kills_the_command(home, sandbox):
    with over_stdio(home.env, "--sandbox", sandbox.id) as model:
        call = model.begin("run", command="sleep 600")
        eventually(lambda: "sleep 600" in commands_in(sandbox))
        call.cancel()
        eventually(lambda: not commands_in(sandbox))
        assert model.run(command="true") == "[Exit code 0]"
    argv = [*CRANNOG, "mcp", "serve", "--sandbox", sandbox.id]
    with subprocess.Popen(argv, env=home.env, stdin=subprocess.PIPE, text=True) as relay:
        print(
            request(1, "tools/call", name="run", arguments={"command": "sleep 600"}),
            file=relay.stdin,
            flush=True,
        )
        eventually(lambda: "sleep 600" in commands_in(sandbox))
    eventually(lambda: not commands_in(sandbox))


def request(number, method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params})


def test_a_bad_line_gets_an_error_and_the_next_is_served(home):
    lines = [
        "\ufeff" + request(1, "initialize", protocolVersion="2024-11-05") + "\r",
        "",
        "{nonsense",
        '{"jsonrpc": "2.0", "method": "notifications/initialized"}',
        '{"jsonrpc": "2.0", "id": 2}',
        request(3, "resources/list"),
        request(4, "ping", padding="x" * (3 << 20)),
        request(5, "ping"),
    ]
    done = home.cli("mcp", "serve", input="\n".join(lines))
    replies = {reply["id"]: reply for reply in map(json.loads, done.stdout.splitlines())}
    assert replies.pop(1)["result"]["protocolVersion"] == "2024-11-05" and replies.pop(5)["result"] == {}
    assert "larger than" in replies.pop(4)["error"]["message"]
    assert {number: reply["error"]["code"] for number, reply in replies.items()} == {
        None: -32700,
        2: -32600,
        3: -32601,
    }


def test_wrong_options_are_refused_at_the_start(home, admin, tmp_path):
    assert "not a directory" in home.cli("mcp", "serve", tmp_path / "absent", check=False).stderr
    assert "--sandbox" in home.cli("mcp", "serve", "--sandbox", "a", "--secret", "b", check=False).stderr
    assert "cannot share" in admin.cli("mcp", "serve", tmp_path, check=False).stderr


def test_it_reaches_a_server_and_tells_the_model_of_a_revoked_key(admin):
    key = admin.call("POST", "/v1/keys", {})
    with over_stdio(signed_in(admin) | {"CRANNOG_API_KEY": key["key"]}, "--cloud") as model:
        assert model.run(command="echo far") == "far\n[Exit code 0]"
        assert len(admin.call("GET", "/v1/sandboxes")) == 1
        admin.call("DELETE", f"/v1/keys/{key['id']}")
        assert "key" in model.refused("run", command="true")


def test_a_call_that_a_crash_cuts_off_is_not_repeated(own_home):
    home = own_home()
    with over_stdio(home.env) as model:
        model.write(path="count", content="")
        (sandbox,) = home.sandboxes()
        call = model.begin("run", command="echo once >>count; sleep 600")
        eventually(lambda: sandbox.files.read_text("count"))
        home.kill_daemon()
        assert "may have taken effect" in call.result().content[0].text
        assert model.read(path="count") == "1\tonce"
